/** What in Kubernetes still points at a volume. Each look-up gives the reason in words, or undefined. */
import type { ClusterState } from "../../cluster/state.ts";
import { idOf } from "../../cluster/volumes.ts";

export type Observed = ClusterState<"pvs" | "claims" | "attachments" | "nodes" | "snapshotContents">;

/** Looks a volume up by its id, and by its object's name. */
export type Lookup = (...names: string[]) => string | undefined;

/** With an `owner` the volume is no orphan. With a `holder` it is an orphan, but something depends on it. */
export function referencesIn(observed: Observed): { owner: Lookup; holder: Lookup } {
  const owners = new Map<string, string>();
  const holders = new Map<string, string>();
  const note = (map: Map<string, string>, reason: string, ...names: (string | undefined)[]): void => {
    for (const name of names) if (name) map.set(idOf(name), reason);
  };

  for (const { metadata, spec, status } of observed.claims ?? []) {
    const claim = `claim ${metadata.namespace}/${metadata.name}`;
    if (spec?.volumeName) note(owners, `${claim} names it`, spec.volumeName);
    // LINSTOR's driver can name a volume after its claim.
    else if (status?.phase !== "Bound") {
      note(owners, `it is being made for ${claim}`, metadata.uid, `${metadata.namespace}-${metadata.name}`);
    }
  }
  for (const { metadata, spec, status } of observed.snapshotContents ?? []) {
    const content = `VolumeSnapshotContent ${metadata.name}`;
    note(owners, `${content} stands for it`, status?.snapshotHandle, spec?.source?.snapshotHandle);
    if (!status?.snapshotHandle) note(owners, `it is being made for ${content}`, uidIn(metadata.name));
    note(holders, `${content} is a snapshot of it`, spec?.source?.volumeHandle);
  }
  for (const { metadata, spec } of observed.pvs ?? []) {
    // Of any driver, since LINSTOR's can be installed a second time under another name.
    note(owners, `PersistentVolume ${metadata.name} stands for it`, metadata.name, spec?.csi?.volumeHandle);
  }
  for (const { spec } of observed.attachments ?? []) {
    note(holders, `it is attached to ${spec.nodeName}`, spec.source.persistentVolumeName);
  }
  for (const { metadata, status } of observed.nodes ?? []) {
    const handles = status?.volumesInUse?.map((volume) => volume.split("^")[1]) ?? [];
    note(holders, `it is in use on ${metadata.name}`, ...handles);
  }

  const lookIn =
    (map: Map<string, string>): Lookup =>
    (...names) =>
      names.map((name) => map.get(idOf(name)) ?? map.get(uidIn(name) ?? "")).find(Boolean);
  return { owner: lookIn(owners), holder: lookIn(holders) };
}

/** Volumes and snapshots are named after the UID of what asked for them, behind a prefix that can be set. */
function uidIn(name: string): string | undefined {
  return /-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})$/.exec(name.toLowerCase())?.[1];
}
