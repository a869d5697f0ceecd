/** A satellite's LVs, zvols and image files, each with the record that is kept beside its data. */
import { basename, dirname } from "node:path/posix";
import { type Place, resourceOfLv, type Store } from "../../decide/recovery/layout.ts";
import { isInactive, isOpen } from "../../lvm/attributes.ts";
import { recordInTags, retagging, whyNoRoomForRecords } from "../../lvm/record-tags.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { output, type Run } from "./devices.ts";
import { listTagged } from "./lvs.ts";

export type BackingDisk = Place & {
  /** The volume group, the parent dataset or the directory. */
  group: string;
  /** As LINSTOR would name an LV. */
  name: string;
  path: string;
  sizeBytes: number;
  record: string | undefined;
  /** Only LVM tells these. */
  isOpen?: boolean;
  isInactive?: boolean;
  writeRecord(text: string): Promise<unknown>;
};

const ZFS_PROPERTY = "zea:record";
export const LIST_ZVOLS = ["zfs", "list", "-Hp", "-t", "volume", "-o", `name,volsize,${ZFS_PROPERTY}`];
const [IMAGE, RECORD] = [".img", ".img.record"];

/** The message of a failure would otherwise hold the whole record. */
const withUnsaid =
  (run: Run, insert: (command: string[]) => string[]): Run =>
  (command) =>
    run(insert(command));

async function listLvs(run: Run): Promise<BackingDisk[]> {
  return (await listTagged(run)).map(({ group, name, backend, sizeBytes, attr, tags, metadata }) => ({
    ...{ store: "lvm", backend, group, name, sizeBytes, path: `/dev/${group}/${name}` },
    ...{ record: recordInTags(tags), isOpen: isOpen(attr), isInactive: isInactive(attr) },
    async writeRecord(text) {
      const full = !recordInTags(tags) && whyNoRoomForRecords(group, metadata);
      if (full) throw new Error(full);
      const retag = withUnsaid(run, (command) => [...command, ...retagging(tags, text)]);
      return output(retag, ["lvchange", `${group}/${name}`]);
    },
  }));
}

async function listZvols(run: Run): Promise<BackingDisk[]> {
  const rows = (await output(run, LIST_ZVOLS)).split("\n").map((line) => line.split("\t"));
  return rows.flatMap(([zvol = "", size = "", record]): BackingDisk[] => {
    if (!/^\d+$/.test(size)) return [];
    const [group, name] = [dirname(zvol), basename(zvol)];
    const writeRecord = (text: string): Promise<unknown> =>
      output(
        withUnsaid(run, (command) => command.toSpliced(2, 0, `${ZFS_PROPERTY}=${text}`)),
        ["zfs", "set", zvol],
      );
    const found = { group, name, path: `/dev/zvol/${zvol}`, sizeBytes: Number(size), writeRecord };
    return [{ store: "zfs", backend: group, ...found, record: record === "-" ? undefined : record }];
  });
}

/** The files of `directory` that end in `suffix`, with their sizes, by the rest of their names. */
async function filesIn(run: Run, directory: string, suffix: string): Promise<Map<string, number>> {
  const find = ["find", "-H", directory, "-maxdepth", "1", "-type", "f", "-name", `*${suffix}`, "-printf", "%s %f\\0"];
  const found = (await output(run, find)).split("\0").map((entry) => /^(\d+) ([\w.-]+)$/.exec(entry) ?? []);
  return new Map(found.flatMap(([, size, name]) => (name ? [[name.slice(0, -suffix.length), Number(size)]] : [])));
}

async function listImages(run: Run, directory: string): Promise<BackingDisk[]> {
  const images = await filesIn(run, directory, IMAGE);
  const names = [...(await filesIn(run, directory, RECORD))].flatMap(([name, size]) => (size > 0 ? name : []));
  const paths = names.filter((name) => images.has(name)).map((name) => `${directory}/${name}${RECORD}`);
  const records = new Map<string, string>();
  // The arguments travel in a URL.
  while (paths.length > 0) {
    const grep = withUnsaid(run, (command) => [...command, ...paths.splice(0, 100)]);
    for (const line of (await output(grep, ["grep", "--text", "--with-filename", "--null", ""])).split("\n")) {
      const [path = "", text = ""] = line.split("\0");
      records.set(path, text);
    }
  }
  return [...images].map(([name, sizeBytes]) => {
    const [path, record] = [`${directory}/${name}${IMAGE}`, `${directory}/${name}${RECORD}`];
    async function writeRecord(text: string): Promise<void> {
      // No program in the satellite's image writes an argument to a file more simply. A record has no `%` and no `\`.
      const write = withUnsaid(run, (command) => [...command, text]);
      await output(write, ["find", path, "-fprintf", `${record}.new`]);
      await output(run, ["sync", `${record}.new`]);
      await output(run, ["mv", "--no-target-directory", `${record}.new`, record]);
      await output(run, ["sync", directory]);
    }
    const found = { group: directory, name, path, sizeBytes, record: records.get(record), writeRecord };
    return { store: "file", backend: directory, ...found };
  });
}

/** All LVs or zvols if one of `places` is of that kind, and the images in those that are directories. */
export async function listBackingDisks(run: Run, places: readonly Place[]): Promise<BackingDisk[]> {
  const byStore = groupBy(places, ({ store }) => store);
  const disks = [
    ...(byStore.has("lvm") ? await listLvs(run) : []),
    ...(byStore.has("zfs") ? await listZvols(run) : []),
  ];
  for (const directory of directoriesOf(places)) disks.push(...(await listImages(run, directory)));
  return disks;
}

const directoriesOf = (places: readonly Place[]): Set<string> =>
  new Set(places.flatMap(({ store, backend }) => (store === "file" ? backend : [])));

/** The record of an LV or a zvol goes with it. That of an image is a file of its own, which LINSTOR leaves behind. */
export async function removeLeftRecords(run: Run, places: readonly Place[]): Promise<void> {
  for (const directory of directoriesOf(places)) {
    const records = await filesIn(run, directory, RECORD);
    const images = await filesIn(run, directory, IMAGE);
    for (const name of records.keys())
      if (resourceOfLv(name) && !images.has(name))
        await output(run, ["rm", "--force", `${directory}/${name}${RECORD}`]);
  }
}

export function renameCommand(
  { store, group, name }: { store: Store; group: string; name: string },
  to: string,
): string[] {
  if (store === "lvm") return ["lvrename", group, name, to];
  if (store === "zfs") return ["zfs", "rename", `${group}/${name}`, `${group}/${to}`];
  return ["mv", "--no-clobber", `${group}/${name}${IMAGE}`, `${group}/${to}${IMAGE}`];
}
