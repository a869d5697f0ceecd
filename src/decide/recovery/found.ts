/** What the disks hold, in the form that is the same for local and replicated volumes. */
import type { VolumeRecord } from "../../api/volume-record.ts";
import type { NodeSelectorTerm } from "../../kube/model/types.generated.ts";

/** Why a volume is not given back. The message ends with the remedy. */
export type Refusal = { reason: string; message: string };

export type Copy = { node: string; pool: string; state?: string | undefined };

export type Found = {
  kind: "local" | "replicated";
  driver: string;
  /** The volume's name on its node, or the LINSTOR resource. */
  id: string;
  sizeBytes: number;
  copies: Copy[];
  record: VolumeRecord | undefined;
  refusal?: Refusal | undefined;
  /** Whether its driver has yet to learn of it. */
  isUnknown: boolean;
  /** For its PersistentVolume. */
  nodeAffinity?: NodeSelectorTerm[] | undefined;
};

/** `why` is what `decodeRecord` gave. */
export function withoutRecord(why: string): Refusal {
  return { reason: "NoRecord", message: `${why}, so its claim is not known; bind it by hand, or reclaim it` };
}
