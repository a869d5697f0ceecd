import { LOCAL_DRIVERS } from "../../api/local-names.ts";
import { parseQuantity } from "../../kube/model/quantity.ts";
import { matchesAffinity } from "../../kube/model/scheduling.ts";
import type { Node, PersistentVolume, VolumeAttachment } from "../../kube/model/types.generated.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import type { ForeignVolume } from "./judge.ts";

export const isOwnDriver = (name: string | undefined): boolean =>
  [CSI_DRIVER, ...LOCAL_DRIVERS].some((own) => own === name);

/** The PersistentVolumes that may be a blank disk of the node. The `id` of a `device` may still be a link. */
export function foreignVolumesOn(
  node: Node,
  pvs: PersistentVolume[],
  attachments: VolumeAttachment[],
): ForeignVolume[] {
  const sizeOf = (spec: PersistentVolume["spec"]): number =>
    Number(parseQuantity(String(spec?.capacity?.storage)) ?? 0);
  const byPath = pvs.flatMap(({ metadata, spec = {} }): ForeignVolume[] => {
    const id = (spec.local ?? spec.hostPath)?.path;
    const affinity = spec.nodeAffinity?.required;
    if (!id || (affinity && !matchesAffinity(affinity, node))) return [];
    const isBlock = spec.volumeMode === "Block" || spec.hostPath?.type === "BlockDevice";
    // The kubelet formats the device that a `local` path leads to, but not that of a `hostPath`.
    const kind = id.startsWith("/dev/") ? "device" : isBlock ? "block" : spec.local && "path";
    return kind ? [{ name: metadata?.name ?? "", kind, id, sizeBytes: sizeOf(spec) }] : [];
  });
  const specs = new Map(pvs.map(({ metadata, spec }) => [metadata?.name, spec]));
  const attached = attachments
    .filter(({ spec }) => spec.nodeName === node.metadata?.name && !isOwnDriver(spec.attacher))
    .map(({ metadata, spec: { source } }): ForeignVolume => {
      const spec = source.inlineVolumeSpec ?? specs.get(source.persistentVolumeName);
      const name = source.persistentVolumeName ?? metadata?.name ?? "";
      return { name, kind: "attached", id: spec?.csi?.volumeHandle ?? "", sizeBytes: sizeOf(spec) };
    });
  return [...byPath, ...attached];
}
