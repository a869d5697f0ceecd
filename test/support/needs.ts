import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";

export const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/** By Debian package, a program or file that shows it to be there. */
export type Needs = Record<string, string>;

const storage = {
  lvm2: "lvm",
  e2fsprogs: "mkfs.ext4",
  xfsprogs: "mkfs.xfs",
  "btrfs-progs": "mkfs.btrfs",
  "thin-provisioning-tools": "thin_check",
};

/** What each part of test/root asks of the machine, besides root. `.ci/run` installs the same packages. */
export const needs = {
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
  guest: {
    ...storage,
    apt: "apt-get",
    "qemu-system-x86": "qemu-system-x86_64",
    "busybox-static": "/usr/share/doc/busybox-static",
    cpio: "cpio",
    kmod: "depmod",
  },
} satisfies Record<string, Needs>;

/** Why this machine cannot run such tests, or undefined if it can. */
export function lacking(packages: Needs): string | undefined {
  if (process.platform !== "linux" || process.arch !== "x64") return "needs Linux on x86-64";
  if (process.getuid() !== 0) return "needs root";
  if (!existsSync("/dev/loop-control") || spawnSync("unshare", ["--mount", "--net", "true"]).status !== 0) {
    return "needs loop devices and the right to make namespaces";
  }
  const isThere = (file: string) => ["/", ...systemPath.split(":")].some((folder) => existsSync(join(folder, file)));
  const absent = Object.keys(packages).filter((name) => !isThere(packages[name]));
  return absent.length > 0 ? `needs \`apt-get install ${absent.join(" ")}\`` : undefined;
}
