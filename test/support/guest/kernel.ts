import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { chmod, copyFile, cp, mkdir, mkdtemp, readdir, rename, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join } from "node:path";
import { output } from "../../../src/runtime/subprocess.ts";
import { systemPath } from "../needs.mjs";

const STORAGE_MODULES =
  "virtio_pci virtio_blk virtio_net 9pnet_virtio 9p crc32c_generic dm-thin-pool dm-snapshot dm-raid raid1 ext4 xfs";

/** A guest is thrown away and reaches nothing, so it needs no hardening, and each part of that is costly to emulate. */
export const SPARE_THE_EMULATOR =
  "mitigations=off cryptomgr.notests norandmaps nokaslr init_on_alloc=0 apparmor=0 audit=0 nosmp";

/**
 * A cached folder with Debian's `vmlinuz`, and in `modules` those that the guest loads, named in the order to load
 * them. The package is only unpacked, never installed. It is the current one unless `wanted` names a release.
 */
export async function findKernel(moreModules = "", wanted = ""): Promise<string> {
  const modules = `${STORAGE_MODULES} ${moreModules}`.trim();
  const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "zea");
  const target = join(
    cache,
    `guest-kernel-${createHash("sha256")
      .update(modules + wanted)
      .digest("hex")
      .slice(0, 8)}`,
  );
  if (existsSync(target)) return target;

  await mkdir(cache, { recursive: true });
  const staging = await mkdtemp(join(cache, "staging-"));
  const run = (file: string, ...args: string[]) =>
    output(file, args, { cwd: staging, env: { ...process.env, PATH: systemPath, LC_ALL: "C" } });
  try {
    const name = wanted
      ? `linux-image-${wanted}`
      : (await run("apt-cache", "depends", "linux-image-amd64")).match(/Depends: (linux-image-\S+)/)?.[1];
    if (!name) throw new Error("apt does not know linux-image-amd64. On Debian, run `apt-get update`.");
    const release = name.replace("linux-image-", "");
    await run("apt-get", "download", name);
    await run("dpkg-deb", "--extract", ...(await readdir(staging)), "package");
    const base = join(staging, existsSync(join(staging, "package/lib")) ? "package" : "package/usr");
    await run("depmod", "--basedir", base, release);
    const query = ["--dirname", base, "--set-version", release, "--show-depends", "--all", ...modules.split(" ")];
    const files = new Set((await run("modprobe", ...query)).match(/(?<=^insmod )\S+/gm));

    const kept = join(staging, "kept");
    await mkdir(join(kept, "modules"), { recursive: true });
    await copyFile(join(staging, `package/boot/vmlinuz-${release}`), join(kept, "vmlinuz"));
    for (const [index, file] of [...files].entries()) {
      await copyFile(file, join(kept, "modules", `${100 + index}-${basename(file)}`));
    }
    await rename(kept, target);
    return target;
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}

/** Writes `folder`/initramfs, with busybox, the kernel's modules and `files`: by path in it, the file to copy there. */
export async function packInitramfs(folder: string, kernel: string, files: Record<string, string>) {
  const root = join(folder, "root");
  await cp(join(kernel, "modules"), join(root, "modules"), { recursive: true });
  for (const [path, from] of Object.entries({ busybox: "/bin/busybox", ...files })) {
    await mkdir(dirname(join(root, path)), { recursive: true });
    await copyFile(from, join(root, path));
  }
  await chmod(join(root, "init"), 0o755);
  const input = (await readdir(root, { recursive: true })).sort().join("\n");
  await output("cpio", ["--create", "--format=newc", `--file=${join(folder, "initramfs")}`], { cwd: root, input });
}
