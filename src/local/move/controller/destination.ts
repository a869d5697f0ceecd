/** Whether a volume can be moved, and where to. The command's preview and the controller both ask here. */
import { copyNameFor } from "../../../api/local-move.ts";
import { homeOf } from "../../../api/local-names.ts";
import { bytesOf, currentBytesOf, isReclaimed, type LogicalVolume, volumeIdOf } from "../../../api/logical-volume.ts";
import { classIn, deviceClassOf } from "../../../api/storage-report.ts";
import type { PersistentVolume, StorageClass } from "../../../kube/model/types.generated.ts";
import { type Diagnosis, diagnosis } from "../../../reasons/catalogue.ts";
import { some } from "../../../runtime/model/words.ts";
import { Placement } from "../../controller/placement.ts";
import type { Volumes } from "../../controller/volumes.ts";
import { isEphemeralIn, type Users, whyLaterPodsMayNotRun, whyPodsCannotRunOn } from "./users.ts";

export type Departure = {
  pv: PersistentVolume;
  source: LogicalVolume;
  storageClass: StorageClass | undefined;
  users: Users;
  /** The names of the other PersistentVolumes with the same handle. */
  twins: string[];
};
export type Destination = { node: string; deviceClass: string };

export function whyNotMovable(volumes: Volumes, { pv, source, users, twins }: Departure): Diagnosis | undefined {
  const { nodeName: from, size, accessType } = source.spec;
  const report = volumes.capacity.report(from);
  const leftover = volumes.objects.get(copyNameFor(volumeIdOf(source) ?? ""));
  const detail = [
    (pv.status?.phase !== "Bound" || pv.metadata?.deletionTimestamp) &&
      "its PersistentVolume is not bound, or is being deleted",
    accessType === "ro" && "it is a snapshot",
    users.pods.some((pod) => isEphemeralIn(pod, pv.spec?.claimRef?.name ?? "")) &&
      "it is ephemeral, and goes with its pod",
    twins.length > 0 && `PersistentVolume ${twins[0]} stands for the same data`,
    !report && `node ${from} does not report its local storage; check that zea local-node runs on it`,
    report?.problem && `node ${from}: ${report.problem}`,
    source.status?.code && source.status.message,
    (!source.status?.currentSize || bytesOf(size) > currentBytesOf(source)) &&
      `node ${from} has not confirmed its size`,
    leftover &&
      !isReclaimed(leftover) &&
      `the copy of an earlier move was kept; check it, and run \`zea volumes reclaim ${leftover.metadata.name}\``,
  ].find((reason) => typeof reason === "string");
  return detail === undefined ? undefined : diagnosis("NotMovable", { detail });
}

type Choice = {
  wanted: string | undefined;
  /** The bytes, by node, that the caller has already planned for. */
  promised?: ReadonlyMap<string, number>;
  signal?: AbortSignal;
};

/** One node for volumes that have to stay together. Without `wanted`, it is the emptiest that fits. */
export async function destinationsFor(
  volumes: Volumes,
  departures: Departure[],
  { wanted, promised = new Map(), signal }: Choice,
): Promise<Destination[] | Diagnosis> {
  const { capacity, nodes, options } = volumes;
  const placement = new Placement(volumes);
  const from = departures[0]?.source.spec.nodeName;

  function classOn(node: string, { source, storageClass }: Departure): string {
    const name = deviceClassOf(source);
    const takesDefault = storageClass && !storageClass.parameters?.[options.names.deviceClass];
    return takesDefault && !classIn(capacity.report(node), name) ? "" : name;
  }
  async function refusalOf(name: string, departure: Departure): Promise<string | undefined> {
    const { storageClass, users } = departure;
    const node = nodes.get(name);
    if (!node) return `node ${name} does not exist`;
    if (name === from) return `it is on node ${name} already`;
    if (!placement.allows(storageClass?.allowedTopologies, name))
      return `the StorageClass's allowedTopologies leave out node ${name}`;
    const deviceClass = classOn(name, departure);
    const alike = departures.filter((other) => classOn(name, other) === deviceClass);
    const bytes = alike.reduce((sum, { source }) => sum + currentBytesOf(source), promised.get(name) ?? 0);
    const isGuess = !wanted && users.pods.length === 0;
    return (
      capacity.refusal(name, deviceClass, bytes) ??
      (await whyPodsCannotRunOn(volumes, users, name, signal)) ??
      (isGuess ? whyLaterPodsMayNotRun(node, nodes.get(from ?? "")) : undefined)
    );
  }

  // A volume of the same pod that has gone ahead leaves no choice.
  const ahead = departures
    .flatMap(({ users }) => users.otherVolumes)
    .map((pv) => volumes.objects.get(copyNameFor(pv.spec?.csi?.volumeHandle ?? "")) ?? homeOf(pv))
    .map((place) => (typeof place === "object" ? (isReclaimed(place) ? undefined : place.spec.nodeName) : place))
    .find((node) => node && node !== from);
  const only = wanted ?? ahead;
  const roomOn = (node: string): number =>
    capacity.freeBytes(node, departures[0] ? classOn(node, departures[0]) : "") - (promised.get(node) ?? 0);
  const others = placement.ranked("").filter((node) => node !== from);
  const refusals: string[] = [];
  for (const node of only ? [only] : others.sort((a, b) => roomOn(b) - roomOn(a))) {
    const refusal = (await Promise.all(departures.map((departure) => refusalOf(node, departure)))).find(Boolean);
    if (!refusal) return departures.map((departure) => ({ node, deviceClass: classOn(node, departure) }));
    refusals.push(refusal);
  }
  return diagnosis("NoNodeForMove", { detail: some(refusals, "; ", 3) || "no other node has local storage" });
}
