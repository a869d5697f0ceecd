/** Judges the local volumes that no LogicalVolume stands for. */
import { type LocalDriver, localNames } from "../../api/local-names.ts";
import type { LogicalVolume } from "../../api/logical-volume.ts";
import type { Orphan } from "../../api/storage-report.ts";
import type { VolumeRecord } from "../../api/volume-record.ts";
import { compareText } from "../../kube/model/object.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { type Found, type Refusal, withoutRecord } from "./found.ts";

/** A `record` that is text says why there is none. */
export type LocalCopy = Orphan & { node: string; driver: LocalDriver; record: VolumeRecord | string };

export function judgeLocal(all: LocalCopy[], objects: readonly LogicalVolume[]): Found[] {
  const names = new Set(objects.map(({ metadata }) => metadata.name));
  const byNode = all.toSorted((a, b) => compareText(a.node, b.node));
  return [...groupBy(byNode, ({ id }) => id).values()].map((copies): Found => {
    const own = copies.find(({ record }) => typeof record !== "string") ?? copies[0];
    const { id, driver, node, sizeBytes, record } = own;
    return {
      kind: "local",
      driver,
      id,
      sizeBytes,
      copies: copies.map(({ node, deviceClass }) => ({ node, pool: deviceClass })),
      record: typeof record === "string" || record.handle !== id ? undefined : record,
      refusal: refusalOf(own, copies, names),
      isUnknown: true,
      // Where it is now: the node may have another name than before.
      nodeAffinity: [{ matchExpressions: [{ key: localNames(driver).topology, operator: "In", values: [node] }] }],
    };
  });
}

function refusalOf({ id, record, sizeBytes }: LocalCopy, copies: LocalCopy[], names: Set<string>): Refusal | undefined {
  if (typeof record === "string") return withoutRecord(record);
  if (record.handle !== id) return withoutRecord(`its record is that of ${record.handle}`);
  if (copies.length > 1) {
    const nodes = copies.map(({ node }) => node).join(" and ");
    const message = `${nodes} each have it, and nothing says which is newer; leave out the others with --without-node`;
    return { reason: "Ambiguous", message };
  }
  if (sizeBytes < record.sizeBytes) {
    const message = `it has ${sizeBytes} bytes and had ${record.sizeBytes}, so data is missing; check how it was copied`;
    return { reason: "WrongSize", message };
  }
  if (!names.has(record.name)) return undefined;
  return { reason: "NameTaken", message: `LogicalVolume ${record.name} stands for another volume; see which is right` };
}
