/** The one place that may overwrite a volume. */

import { existsSync } from "node:fs";
import { mkdir, open, rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { Status } from "../../csi/status.ts";
import { messageOf } from "../../runtime/errors.ts";
import { StorageError } from "../errors.ts";
import { EXT4, type Filesystem, filesystemOf, isUnfinishedXfs, readAt, readHead, XFS } from "../filesystems.ts";
import { failureOf, must, type Tools } from "./tools.ts";

export type Device = { path: string; number: string; bytes: number; readOnly: boolean };
export type Formatted = { filesystem: Filesystem; uuid: string | undefined; fresh: boolean };

type Content = { type: string; uuid?: string | undefined };

const BLKID_FOUND_NOTHING = 2;
const BLKID_FOUND_SEVERAL = 8;
/** RAID and partition tables keep signatures at the end too. */
const TAIL_BYTES = 131_072;

/**
 * Gives the file system on `device`, having made it if the device is provably blank. `wanted` is absent when the
 * volume names no type. `marker` is a file that exists from the start of an mkfs.xfs until it is known to have ended.
 */
export async function ensureFilesystem(
  tools: Tools,
  device: Device,
  wanted: Filesystem | undefined,
  marker: string,
): Promise<Formatted> {
  const content = await contentOf(tools, device).catch((error: unknown) => {
    throw new StorageError(
      Status.internal,
      `cannot tell what ${device.path} holds, so it is left as it is: ${messageOf(error)}`,
    );
  });
  // Either sign alone could be wrong: the marker may be stale, and a superblock restored by hand has the flag.
  const unfinished = content?.type === "xfs" && existsSync(marker) && isUnfinishedXfs(await readHead(device.path));
  if (content && !unfinished) {
    const filesystem = filesystemOf(content.type);
    if (!filesystem || (wanted && wanted.type !== filesystem.type)) throw refusal(device, content, wanted);
    await rm(marker, { force: true });
    return { filesystem, uuid: content.uuid, fresh: false };
  }
  if (device.readOnly) {
    throw new StorageError(Status.failedPrecondition, "this snapshot was taken before its volume had a file system");
  }
  const filesystem = unfinished ? XFS : (wanted ?? EXT4);
  if (filesystem === XFS) await leaveMarker(marker);
  await must(tools, `mkfs.${filesystem.type}`, [...filesystem.mkfs, ...(unfinished ? ["-f"] : []), device.path]);
  await rm(marker, { force: true });
  return { filesystem, uuid: undefined, fresh: true };
}

/** Undefined only for a device that can be read and has no signature. */
async function contentOf(tools: Tools, { path, bytes }: Device): Promise<Content | undefined> {
  const probe = await tools("blkid", ["--probe", "--output", "export", path]);
  if (probe.code === 0) {
    const value = (key: string): string | undefined => new RegExp(`^${key}=(.*)$`, "m").exec(probe.stdout)?.[1];
    const table = value("PTTYPE");
    const type = value("TYPE") ?? (table && `a ${table} partition table`);
    if (type) return { type, uuid: value("UUID") };
  } else if (probe.code !== BLKID_FOUND_NOTHING && probe.code !== BLKID_FOUND_SEVERAL) {
    throw new Error(failureOf("blkid", probe));
  }
  // blkid also "finds nothing" on a device that it cannot open or read, and passes over a damaged signature.
  const listed = await must(tools, "wipefs", ["--no-act", "--noheadings", "--output", "TYPE", path]);
  const types = [...new Set(listed.split(/\s+/).filter(Boolean))];
  if (types.length > 0) return { type: `signatures of ${types.join(" and ")}` };
  if (probe.code === BLKID_FOUND_SEVERAL || probe.stderr.trim()) throw new Error(failureOf("blkid", probe));
  await readHead(path);
  await readAt(path, bytes - TAIL_BYTES, TAIL_BYTES);
  return undefined;
}

function refusal({ path }: Device, { type }: Content, wanted: Filesystem | undefined): StorageError {
  const remedy = filesystemOf(type)
    ? `use a PersistentVolume with fsType ${type}`
    : `use it with volumeMode: Block, or if its data is not needed run \`wipefs --all ${path}\` on the node`;
  return new StorageError(
    Status.failedPrecondition,
    `${path} holds ${type}, not ${(wanted ?? EXT4).type}, and is left as it is; ${remedy}`,
  );
}

/** Synced, so that it outlasts a power cut as the half-made superblock may. */
async function leaveMarker(marker: string): Promise<void> {
  await mkdir(dirname(marker), { recursive: true });
  await writeFile(marker, "", { flush: true });
  const directory = await open(dirname(marker), "r");
  await directory.sync().finally(() => directory.close());
}
