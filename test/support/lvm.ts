/** Real lvm2 on loop devices of its own. Without device-mapper it keeps thick volumes' metadata, but makes no devices. */
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, rm, truncate, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { output } from "../../src/runtime/subprocess.ts";

const LVM = "/sbin/lvm";

/** Why tests cannot use loop devices and LVM here, if they cannot. */
export const lvmLacks =
  (process.getuid?.() !== 0 && "root") ||
  (!existsSync("/dev/loop-control") && "loop devices") ||
  (!existsSync(LVM) && "lvm2") ||
  "";

/** The disks are sparse, and each gives exactly its MiB to a group. With `create: false` there is no group yet. */
export async function privateGroup({ disksMib = [1024], create = true } = {}) {
  const folder = await mkdtemp(join(tmpdir(), "zea-lvm-"));
  const name = `zea${randomUUID().slice(0, 8)}`;
  const systemDir = join(folder, "lvm");
  const disks: string[] = [];
  const environment = { ...process.env, LVM_SYSTEM_DIR: systemDir, LVM_SUPPRESS_FD_WARNINGS: "1" };
  const lvm = (...args: string[]) => output(LVM, args, { env: environment });

  /** Rewrites lvm.conf. To LVM, a disk that is not `visible` is lost. */
  const configure = ({ visible = disks, backups = false } = {}) => {
    const filter = [...visible.map((disk) => `a|^${disk}$|`), "r|.*|"];
    const settings = [
      `devices { obtain_device_list_from_udev=0 use_devicesfile=0 hints="none" global_filter=${JSON.stringify(filter)} }`,
      "global { activation=0 }",
      "activation { udev_sync=0 udev_rules=0 monitoring=0 }",
      `backup { backup=${Number(backups)} archive=${Number(backups)} }`,
    ];
    return writeFile(join(systemDir, "lvm.conf"), `${settings.join("\n")}\n`);
  };
  const close = async () => {
    for (const disk of disks.splice(0)) await output("losetup", ["--detach", disk]);
    await rm(folder, { recursive: true, force: true });
  };

  try {
    await mkdir(systemDir);
    for (const [index, mib] of disksMib.entries()) {
      const file = join(folder, `disk${index}`);
      await writeFile(file, "");
      await truncate(file, (mib + 1) * 2 ** 20);
      disks.push((await output("losetup", ["--find", "--show", file])).trim());
    }
    await configure();
    if (create) await lvm("vgcreate", name, ...disks);
  } catch (error) {
    await close();
    throw error;
  }
  return {
    name,
    folder,
    systemDir,
    disks,
    /** Give this to whatever runs LVM, with `--lvm-mode=image`, or else put `prefix` in lvm-command-prefix. */
    environment,
    prefix: ["env", `LVM_SYSTEM_DIR=${systemDir}`, LVM],
    lvm,
    configure,
    close,
    /** The size of each LV. */
    async volumes(): Promise<Record<string, number>> {
      const text = await lvm("lvs", "--reportformat=json", "--units=b", "--nosuffix", "-o", "lv_name,lv_size", name);
      const rows: { lv_name: string; lv_size: string }[] = JSON.parse(text).report[0].lv;
      return Object.fromEntries(rows.map((row) => [row.lv_name, Number(row.lv_size)]));
    },
  };
}
