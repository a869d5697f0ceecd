import { readFile, stat } from "node:fs/promises";
import { join } from "node:path";

export type Mount = {
  /** `major:minor`. For btrfs it is a made-up number, not its disk's. */
  device: string;
  /** The part of the file system that is shown. */
  root: string;
  path: string;
  type: string;
  source: string;
  /** This one mount refuses writes. */
  readOnly: boolean;
  /** The file system refuses writes, through whichever mount. */
  frozen: boolean;
};

/** The kernel writes space, tab, newline and backslash as three octal digits. */
const unescaped = (field: string): string =>
  field.replace(/\\([0-7]{3})/g, (_, digits: string) => String.fromCharCode(Number.parseInt(digits, 8)));

/** Reads the format of /proc/PID/mountinfo. */
export function parseMountTable(text: string): Mount[] {
  return text
    .split("\n")
    .filter(Boolean)
    .map((line) => {
      const fields = line.split(" ");
      const [, , device = "", root = "", path = "", options = ""] = fields;
      const separator = fields.indexOf("-", 6);
      if (separator < 0) throw new Error(`cannot read this line of the mount table: ${line}`);
      const [type = "", source = "", shared = ""] = fields.slice(separator + 1);
      return {
        device,
        root: unescaped(root),
        path: unescaped(path),
        type,
        source: unescaped(source),
        readOnly: options.split(",").includes("ro"),
        frozen: shared.split(",").some((option) => option === "ro" || option === "emergency_ro"),
      };
    });
}

export async function mountTable(): Promise<Mount[]> {
  const read = (): Promise<string> => readFile("/proc/self/mountinfo", "utf8");
  // Before Linux 5.8, an unmount during the read can hide an unrelated line.
  let text = await read();
  for (let tries = 0, before = ""; tries < 5 && text !== before; tries++) [before, text] = [text, await read()];
  return parseMountTable(text);
}

/** The one on top, if several are stacked. */
export async function mountAt(path: string): Promise<Mount | undefined> {
  return (await mountTable()).findLast((mount) => mount.path === path);
}

/** The mount that shows a canonical path. Nothing on a system without a mount table. */
export async function mountAbove(path: string): Promise<Mount | undefined> {
  const above = (await mountTable().catch(() => [])).filter((mount) =>
    join(path, "/").startsWith(join(mount.path, "/")),
  );
  return above.sort((a, b) => a.path.length - b.path.length).at(-1);
}

/** `major:minor` of the block device at `path`; nothing for another kind of file. */
export async function deviceNumber(path: string): Promise<string | undefined> {
  const found = await stat(path, { bigint: true });
  if (!found.isBlockDevice()) return undefined;
  const { rdev } = found;
  return `${(rdev >> 8n) & 0xfffn}:${(rdev & 0xffn) | ((rdev >> 12n) & 0xfff00n)}`;
}

export async function deviceBytes(number: string): Promise<number> {
  return Number(await readFile(`/sys/dev/block/${number}/size`, "utf8")) * 512;
}

/** Whether `mount` shows the file system that is on the device with this number. */
export async function isMountOf(mount: Mount, number: string): Promise<boolean> {
  if (mount.type !== "btrfs") return mount.device === number;
  return (await deviceNumber(mount.source).catch(() => undefined)) === number;
}

export async function mountsOf(number: string): Promise<Mount[]> {
  const table = await mountTable();
  const matches = await Promise.all(table.map((mount) => isMountOf(mount, number)));
  return table.filter((_, index) => matches[index]);
}
