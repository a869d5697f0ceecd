/** A node's local volumes and snapshots. Each is an only copy, and a removal of the node does not move it. */
import { homeOf } from "../../api/local-names.ts";
import type { LogicalVolume } from "../../api/logical-volume.ts";
import { compareText } from "../../kube/model/object.ts";
import type { ObjectReference, PersistentVolume } from "../../kube/model/types.generated.ts";

/** `claim` is `namespace/name`. */
export type LocalData = { name: string; kind: "volume" | "snapshot"; claim?: string | undefined };

export function claimOf({ spec }: PersistentVolume): string | undefined {
  return spec?.claimRef && `${spec.claimRef.namespace}/${spec.claimRef.name}`;
}

/** Looks at both PersistentVolumes and LogicalVolumes, since either can outlive the other. */
export function localDataOn(
  node: string,
  persistents: readonly PersistentVolume[],
  logicals: readonly LogicalVolume[],
): LocalData[] {
  const found = new Map<string, LocalData>();
  for (const { spec } of logicals.filter((one) => one.spec.nodeName === node))
    found.set(spec.name, { name: spec.name, kind: spec.source && spec.accessType === "ro" ? "snapshot" : "volume" });
  for (const volume of persistents.filter((one) => homeOf(one) === node)) {
    const name = volume.metadata?.name ?? "";
    found.set(name, { name, kind: "volume", claim: claimOf(volume) });
  }
  return [...found.values()].sort((a, b) => compareText(a.name, b.name));
}

export function describeLocal({ name, kind, claim }: LocalData): string {
  return `local ${kind} ${name}${claim ? ` (claim ${claim})` : ""}`;
}

/** Provisioners name a volume after its claim's UID, so this is undefined for one that a claim found and bound. */
export function provisionedFor({ metadata, spec }: PersistentVolume): ObjectReference | undefined {
  return spec?.claimRef?.uid && metadata?.name?.endsWith(spec.claimRef.uid) ? spec.claimRef : undefined;
}
