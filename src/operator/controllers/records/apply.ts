import { output, type Run } from "../../../cluster/disks/devices.ts";
import { listTagged } from "../../../cluster/disks/lvs.ts";
import { decodeRecord, encodeRecord, isSameRecord } from "../../../cluster/records.ts";
import { recordInTags, retagging, whyNoRoomForRecords } from "../../../lvm/record-tags.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Wanted } from "./plan.ts";

/** The rest waits for the next reading, so that no record is written from an old one. */
const WRITES_AT_A_TIME = 50;

/** Writes the records of one node that differ. False if some are left. One that fails holds up no other. */
export async function applyRecords(run: Run, wanted: Wanted[], now: Date): Promise<boolean> {
  const lvs = new Map((await listTagged(run)).map((lv) => [`${lv.backend} ${lv.name}`, lv]));
  const problems: string[] = [];
  let writes = 0;
  for (const { backend, lv: name, record } of wanted) {
    const lv = lvs.get(`${backend} ${name}`);
    if (!lv) continue;
    const text = recordInTags(lv.tags);
    const stored = decodeRecord(text);
    const writtenAt = (at: string): typeof record => ({ ...record, written: { at, deviceBytes: lv.sizeBytes } });
    if (typeof stored !== "string" && isSameRecord(stored, writtenAt(stored.written?.at ?? ""))) continue;
    if (writes === WRITES_AT_A_TIME) return false;
    try {
      const full = !text && whyNoRoomForRecords(lv.group, lv.metadata);
      if (full) throw new Error(full);
      const change = retagging(lv.tags, encodeRecord(writtenAt(now.toISOString())));
      // The message of a failure would otherwise hold the whole record.
      await output((command) => run([...command, ...change]), ["lvchange", `${lv.group}/${lv.name}`]);
      writes++;
    } catch (error) {
      problems.push(messageOf(error));
    }
  }
  if (problems.length > 0) throw new Error(problems[0]);
  return true;
}
