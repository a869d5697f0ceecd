// What all images have in common: this machine's /usr, and a small /etc.
import { existsSync } from "node:fs";
import { mkdir, readdir, rename, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { output } from "../../../src/runtime/subprocess.ts";

const FROM_THE_MACHINE = ["bin", "sbin", "lib", "lib64", "usr"];
const FROM_ETC = /^(alternatives|java-.*|ld\.so\.cache|mke2fs\.conf|nsswitch\.conf|passwd|group|ssl)$/;
const UNNEEDED = "^usr/(include|src/.|share/(doc|man|locale)|local/(go|lib)|lib/(gcc|llvm|libreoffice|modules/.))";

const LVM_CONF = `devices { obtain_device_list_from_udev = 0 global_filter = ["r|^/dev/drbd|"] }
activation { udev_sync = 0 udev_rules = 0 monitoring = 0 }
`;

/**
 * Gives a folder with the base. The same goes into the file `disk`, unless that exists: a guest reads a disk many times
 * faster than a shared folder.
 */
export async function buildBase(folder: string, disk: string): Promise<string> {
  const skeleton = join(folder, "skeleton");
  const empty = "etc/lvm var/lib var/log var/lock var/tmp run tmp root proc sys dev usr/src usr/lib/modules";
  for (const path of empty.split(" ")) await mkdir(join(skeleton, path), { recursive: true });
  await output("chmod", ["1777", join(skeleton, "tmp")]);
  for (const name of (await readdir("/etc")).filter((name) => FROM_ETC.test(name))) {
    await output("cp", ["--archive", join("/etc", name), join(skeleton, "etc")]);
  }
  await output("rm", ["--recursive", "--force", join(skeleton, "etc/ssl/private")]);
  await writeFile(join(skeleton, "etc/lvm/lvm.conf"), LVM_CONF);
  await symlink("/run", join(skeleton, "var/run"));
  await symlink("/proc/mounts", join(skeleton, "etc/mtab"));

  // To overlayfs, this device number means that a name in the layers below is not there.
  const hidden = join(folder, "hidden");
  await mkdir(hidden);
  for (const name of await readdir("/")) {
    if (!FROM_THE_MACHINE.includes(name)) await output("mknod", [join(hidden, name), "c", "0", "0"]);
  }

  const base = join(folder, "base");
  await mkdir(base);
  await output("mount", ["-t", "overlay", "-o", `ro,lowerdir=${skeleton}:${hidden}:/`, "base", base]);
  if (!existsSync(disk)) {
    const partial = `${disk}.${basename(dirname(folder))}`;
    await output("mkfs.erofs", ["--quiet", "-x-1", `--exclude-regex=${UNNEEDED}`, partial, base]);
    await rename(partial, disk);
  }
  return base;
}
