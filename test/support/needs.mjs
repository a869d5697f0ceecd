// Plain JavaScript, because `.ci/run` reads it before anything is built.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";

export const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const storage = {
  lvm2: "lvm",
  e2fsprogs: "mkfs.ext4",
  xfsprogs: "mkfs.xfs",
  "btrfs-progs": "mkfs.btrfs",
  "thin-provisioning-tools": "thin_check",
};

/** The Debian packages that each part of the tests needs, each with a program or file that shows it to be there. */
export const needs = {
  scripts: { python3: "python3" },
  browser: { chromium: "chromium" },
  mounts: storage,
  kubelets: {
    ...storage,
    dpkg: "dpkg-query",
    containerd: "ctr",
    runc: "runc",
    "containernetworking-plugins": "/usr/lib/cni/bridge",
    iproute2: "ip",
    iptables: "iptables",
    nftables: "nft",
    conntrack: "conntrack",
  },
  nfs: {
    iproute2: "ip",
    nftables: "nft",
    e2fsprogs: "mkfs.ext4",
    "nfs-ganesha": "ganesha.nfsd",
    "nfs-ganesha-vfs": "/usr/lib/x86_64-linux-gnu/ganesha/libfsalvfs.so",
    "libnfs-utils": "nfs-cat",
  },
  guest: {
    ...storage,
    apt: "apt-get",
    "qemu-system-x86": "qemu-system-x86_64",
    "busybox-static": "/usr/share/doc/busybox-static",
    cpio: "cpio",
    kmod: "depmod",
  },
};

/** What the long test of backups needs. */
export const backupNeeds = { ...needs.kubelets, postgresql: "/usr/lib/postgresql", attr: "setfattr" };

/** What test/real needs. CI does not install it, as it has no DRBD. */
export const bedNeeds = {
  ...needs.guest,
  iproute2: "ip",
  nftables: "nft",
  crun: "crun",
  "erofs-utils": "mkfs.erofs",
  "dnsmasq-base": "dnsmasq",
};

export function absentPackages(packages = Object.assign({}, ...Object.values(needs))) {
  const isThere = (file) => ["/", ...systemPath.split(":")].some((folder) => existsSync(join(folder, file)));
  return Object.keys(packages).filter((name) => !isThere(packages[name]));
}

/** Why this machine cannot run such tests, or undefined if it can. */
export function lacking(packages) {
  if (process.platform !== "linux" || process.arch !== "x64") return "needs Linux on x86-64";
  if (process.getuid() !== 0) return "needs root";
  if (!existsSync("/dev/loop-control") || spawnSync("unshare", ["--mount", "--net", "true"]).status !== 0) {
    return "needs loop devices and the right to make namespaces";
  }
  const absent = absentPackages(packages);
  return absent.length > 0 ? `needs \`apt-get install ${absent.join(" ")}\`` : undefined;
}
