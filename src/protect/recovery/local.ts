/** Local volumes. Each node reports those that no LogicalVolume stands for, so nothing has to run on it. */
import { isLocalDriver, isVolumeId, LOCAL_DRIVERS, localNames } from "../../api/local-names.ts";
import { type LogicalVolume, VOLUME_ANNOTATION } from "../../api/logical-volume.ts";
import { localReports } from "../../cluster/nodes.ts";
import { decodeRecord } from "../../cluster/records.ts";
import { type Unseen, unseenOf } from "../../cluster/unseen.ts";
import type { Found } from "../../decide/recovery/found.ts";
import type { LocalCopy } from "../../decide/recovery/local.ts";
import { nameOf } from "../../decide/recovery/plan.ts";
import type { Named } from "../../kube/model/object.ts";
import { quantityOf } from "../../kube/model/quantity.ts";
import type { Node, Pod } from "../../kube/model/types.generated.ts";
import { LABEL, LOCAL_NODE_ACCOUNT } from "../../render/names.ts";
import { counted } from "../../runtime/model/words.ts";

export type Remarks = { unseen: Unseen[]; notes: string[] };

export function readLocal(nodes: (Node & Named)[], ownPods: Pod[], { unseen, notes }: Remarks): LocalCopy[] {
  const drivers = ownPods.filter(({ metadata }) => metadata?.labels?.[LABEL.component] === LOCAL_NODE_ACCOUNT);
  const withDriver = new Set(drivers.map(({ spec }) => spec?.nodeName));
  return nodes.flatMap((object) => {
    const { name: node, labels = {} } = object.metadata;
    const miss = (why: string): void => void unseen.push(unseenOf("disks", `the local volumes of ${node}`, why));
    const reports = localReports(object);
    const isExpected = withDriver.has(node) || LOCAL_DRIVERS.some((driver) => localNames(driver).topology in labels);
    if (reports.length === 0 && isExpected) miss("zea local-node does not report there");

    return reports.flatMap(({ driver, report }) => {
      const { problem, classes, orphans = [], recorded = [], recordedCount = 0, orphanedSnapshots = {} } = report;
      if (problem) miss(problem);
      else
        for (const one of classes) if (one.problem) notes.push(`Device class ${one.name} on ${node}: ${one.problem}.`);
      if (recordedCount > recorded.length)
        miss(`it lists ${recorded.length} of ${recordedCount} at a time; run this again once those are given back`);
      const snapshots = Object.keys(orphanedSnapshots).length;
      if (snapshots > 0) notes.push(`${node} has ${counted(snapshots, "snapshot")}, which will stay as orphans.`);
      const listed = new Set(recorded.map(({ id }) => id));
      // An orphan that is not among the recorded ones may only have been left out.
      const others = recordedCount > recorded.length ? [] : orphans;
      return [
        ...recorded.map((one) => ({ ...one, record: decodeRecord(one.record) })),
        ...others
          .filter(({ id }) => !listed.has(id) && !(id in orphanedSnapshots))
          .map((one) => ({ ...one, record: decodeRecord(undefined) })),
      ].flatMap((one) => (isVolumeId(one.id) ? [{ ...one, node, driver }] : []));
    });
  });
}

/** With the annotation, the node takes the volume that is there, and never makes one. */
export function logicalVolumeFor(found: Found): LogicalVolume[] {
  const { driver, id, sizeBytes, copies } = found;
  const name = nameOf(found);
  return (isLocalDriver(driver) ? copies : []).map(({ node, pool }) => ({
    apiVersion: `${driver}/v1`,
    kind: "LogicalVolume",
    metadata: { name, annotations: { [VOLUME_ANNOTATION.id]: id } },
    spec: { name, nodeName: node, deviceClass: pool, size: quantityOf(sizeBytes) },
  }));
}
