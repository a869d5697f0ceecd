/**
 * Points a claim at another volume. A PersistentVolume's node and handle cannot be edited, and neither can a claim's volume
 * name, so the PersistentVolume is replaced by one of the same name. The claim stays the same object.
 */
import type { LocalNames } from "../../../api/local-names.ts";
import type { LogicalVolume } from "../../../api/logical-volume.ts";
import { deviceClassOf } from "../../../api/storage-report.ts";
import { unlessAbsent } from "../../../kube/client.ts";
import { hasStatus } from "../../../kube/errors.ts";
import type { Named } from "../../../kube/model/object.ts";
import type { PersistentVolume } from "../../../kube/model/types.generated.ts";
import { kinds } from "../../../kube/resources.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Context } from "../../controller/context.ts";
import { ANNOTATION } from "../../controller/keys.ts";
import { handleOf } from "../../controller/lookup.ts";
import { isDeleting, type Pv } from "../../controller/objects.ts";

type Saved = PersistentVolume & Named;
const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

export function savedCopyOf({ apiVersion, kind, metadata, spec }: Pv): Saved {
  const { name, uid, resourceVersion, labels, annotations, finalizers, ownerReferences } = metadata;
  return {
    apiVersion,
    kind,
    metadata: { name, uid, resourceVersion, labels, annotations, finalizers, ownerReferences },
    spec,
  };
}

type Place = { node: string; handle: string; deviceClass: string };

export function placeOf(copy: LogicalVolume): Place {
  return { node: copy.spec.nodeName, handle: copy.metadata.uid ?? "", deviceClass: deviceClassOf(copy) };
}

/** Everything stays but the place. */
export function successorOf(saved: Saved, place: Place, { driver, topology }: LocalNames): Saved {
  const { uid, resourceVersion, annotations: all, ...metadata } = saved.metadata;
  const { [ANNOTATION.binding]: binding, [LAST_APPLIED]: applied, ...annotations } = all ?? {};
  const onNode = { key: topology, operator: "In", values: [place.node] };
  return {
    ...saved,
    metadata: { ...metadata, annotations: { ...annotations, [ANNOTATION.deviceClass]: place.deviceClass } },
    spec: {
      ...saved.spec,
      csi: { ...saved.spec?.csi, driver, volumeHandle: place.handle },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [onNode] }] } },
    },
  };
}

/** Why the API server would refuse the switch, as an admission policy may. It changes nothing. */
export async function whySwitchWouldFail(
  { client, names }: Context,
  copy: LogicalVolume,
  signal: AbortSignal,
): Promise<string | undefined> {
  const { name } = copy.spec;
  const live = await client.get(kinds.PersistentVolume, { name }, { signal });
  if (!live) return "it does not exist";
  const rehearsal = { dryRun: true, signal };
  try {
    await client.delete(kinds.PersistentVolume, { name }, rehearsal);
    await client.patch(kinds.PersistentVolume, { name }, "merge", { metadata: { finalizers: null } }, rehearsal);
    await client.create(successorOf(savedCopyOf(live), placeOf(copy), names), rehearsal);
    return undefined;
  } catch (error) {
    // That the name is taken is the last thing that the server finds.
    return hasStatus(error, 409) ? undefined : messageOf(error);
  }
}

export type Switched =
  /** The PersistentVolume has to be saved, or saved again, before it may be deleted. */
  | { is: "unsaved"; saved: Saved }
  /** Somebody else has deleted or replaced it. */
  | { is: "foreign" }
  | { is: "done"; pv: Pv };

/** `leaves` is the handle that the PersistentVolume has so far. It can be repeated from any point. */
export async function replacePersistentVolume(
  { client, pvs, names }: Context,
  { name, leaves, place, saved }: { name: string; leaves: string; place: Place; saved: Saved | undefined },
  signal: AbortSignal,
): Promise<Switched> {
  const live = await client.get(kinds.PersistentVolume, { name }, { signal });
  if (live && handleOf(live) === place.handle) {
    pvs.note(live);
    return { is: "done", pv: live };
  }
  if (live) {
    const { uid, resourceVersion } = live.metadata;
    if (handleOf(live) !== leaves || (saved ? saved.metadata.uid !== uid : isDeleting(live))) return { is: "foreign" };
    if (!isDeleting(live)) {
      if (saved?.metadata.resourceVersion !== resourceVersion) return { is: "unsaved", saved: savedCopyOf(live) };
      await client.delete(kinds.PersistentVolume, { name }, { uid, resourceVersion, signal });
    }
    const unheld = { metadata: { uid, finalizers: null } };
    await unlessAbsent(client.patch(kinds.PersistentVolume, { name }, "merge", unheld, { signal }));
  }
  if (!saved) return { is: "foreign" };
  const pv = await client.create(successorOf(saved, place, names), { signal });
  pvs.note(pv);
  return { is: "done", pv };
}
