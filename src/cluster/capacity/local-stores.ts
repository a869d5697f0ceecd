import { currentBytesOf, type LogicalVolume, volumeIdOf } from "../../api/logical-volume.ts";
import { type ClassReport, classIn, deviceClassOf, type StorageReport } from "../../api/storage-report.ts";
import { usageOf } from "../../api/usage.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { localReports } from "../nodes.ts";
import type { ClusterState } from "../state.ts";
import { type Copy, type Store, total } from "./stores.ts";

export function localStores({ nodes = [], logicalVolumes }: ClusterState<"nodes" | "logicalVolumes">): Store[] {
  const made = logicalVolumes?.filter(volumeIdOf);
  const byNode = groupBy(made, ({ apiVersion, spec }) => `${apiVersion}/${spec.nodeName}`);
  const ids = new Map(made?.map((one) => [one.metadata.name, volumeIdOf(one)]));
  return nodes.flatMap((host) =>
    localReports(host).flatMap(({ driver, report }) => {
      const node = host.metadata.name;
      const byClass = groupBy(byNode.get(`${driver}/v1/${node}`), (one) => classIn(report, deviceClassOf(one)));
      return report.classes.map((entry): Store => {
        const objects = made && (byClass.get(entry) ?? []);
        const store = classStore(report, entry, objects);
        const snapshots = objects?.filter(isSnapshot).map(({ spec }) => ids.get(spec.source ?? "") ?? "");
        const { pool } = entry.usage ?? {};
        const isShared = pool && report.classes.some((other) => other !== entry && other.usage?.pool === pool);
        return { node, ...store, snapshots, ...(isShared && { sharedSpace: `${node}:${pool}` }) };
      });
    }),
  );
}

const isSnapshot = ({ spec }: LogicalVolume): boolean => Boolean(spec.source) && spec.accessType === "ro";

function classStore(
  report: StorageReport,
  { name, type, allocatableBytes, usage, problem }: ClassReport,
  objects: LogicalVolume[] | undefined,
): Omit<Store, "node" | "snapshots"> {
  const copyOf = (object: LogicalVolume): Copy => {
    const [sizeBytes, measured] = [currentBytesOf(object), usageOf(object)];
    // A node that measures writes nothing for a volume that is still empty.
    const written = usage?.perVolume && measured ? (measured.usedBytes ?? 0) : undefined;
    const usedBytes = type === "thick" ? sizeBytes : written;
    return {
      id: volumeIdOf(object) ?? "",
      number: 0,
      sizeBytes,
      usedBytes,
      fileSystemBytes: measured?.fileSystemBytes,
    };
  };
  const copies = objects?.filter((one) => !isSnapshot(one)).map(copyOf);
  // `allocatableBytes` leaves out the space of orphans, while a thin pool has promised theirs too.
  for (const { id, deviceClass, sizeBytes } of type === "thin" ? (report.orphans ?? []) : []) {
    if (deviceClass === name && !report.orphanedSnapshots?.[id])
      copies?.push({ id, number: 0, sizeBytes, usedBytes: undefined });
  }
  return {
    name,
    kind: "local",
    type,
    thin: type === "thin",
    // A class with a problem offers nothing, whatever its size.
    sizeBytes: type === "thin" ? usage?.sizeBytes : (!problem && allocatableBytes) || undefined,
    usedBytes: type === "thick" ? total(copies?.map((one) => one.sizeBytes)) : usage?.usedBytes,
    ...(type === "file" && { reservedBytes: total(objects?.map(currentBytesOf)) }),
    snapshotBytes: type === "thick" ? 0 : usage?.snapshotBytes,
    copies,
  };
}
