import { type BackingDisk, listBackingDisks, removeLeftRecords } from "../../../cluster/disks/backing.ts";
import type { Run } from "../../../cluster/disks/devices.ts";
import { decodeRecord, encodeRecord, isSameRecord } from "../../../cluster/records.ts";
import { placeKey } from "../../../decide/recovery/layout.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { groupBy } from "../../../runtime/model/group.ts";
import type { Wanted } from "./plan.ts";

/** The rest waits for the next reading, so that no record is written from an old one. */
const WRITES_AT_A_TIME = 50;

/** Writes the records of one node that differ. False if some are left. One that fails holds up no other. */
export async function applyRecords(run: Run, wanted: Wanted[], now: Date): Promise<boolean> {
  const places = new Map(wanted.map(({ place }) => [placeKey(place), place]));
  const problems: string[] = [];
  const noted = (error: unknown): [] => {
    problems.push(messageOf(error));
    return [];
  };
  const disks = new Map<string, BackingDisk>();
  for (const ofStore of groupBy([...places.values()], ({ store }) => store).values())
    for (const disk of await listBackingDisks(run, ofStore).catch(noted))
      disks.set(`${placeKey(disk)} ${disk.name}`, disk);
  let writes = 0;
  for (const { place, name, record } of wanted) {
    const disk = disks.get(`${placeKey(place)} ${name}`);
    if (!disk) continue;
    const stored = decodeRecord(disk.record);
    const writtenAt = (at: string): typeof record => ({ ...record, written: { at, deviceBytes: disk.sizeBytes } });
    if (typeof stored !== "string" && isSameRecord(stored, writtenAt(stored.written?.at ?? ""))) continue;
    if (writes === WRITES_AT_A_TIME) return false;
    await disk.writeRecord(encodeRecord(writtenAt(now.toISOString()))).then(() => writes++, noted);
  }
  await removeLeftRecords(run, [...places.values()]).catch(noted);
  if (problems.length > 0) throw new Error(problems[0]);
  return true;
}
