/** LINSTOR's pools and the device classes in one shape, each with the copies and snapshots that it holds. */
import type { Kind } from "../../api/claim-summary.ts";

export type Copy = {
  /** As `idOf` gives it. */
  id: string;
  /** Within a LINSTOR resource, which can hold several volumes. */
  number: number;
  sizeBytes: number | undefined;
  usedBytes: number | undefined;
  fileSystemBytes?: number | undefined;
};

export type Store = {
  node: string;
  name: string;
  kind: Kind;
  type: string;
  thin: boolean;
  sharedSpace?: string | undefined;
  sizeBytes?: number | undefined;
  usedBytes?: number | undefined;
  /** For a file class, which sets the whole size of each volume and snapshot aside. */
  reservedBytes?: number | undefined;
  /** What is held by nothing but snapshots. */
  snapshotBytes?: number | undefined;
  /** Undefined if they were not seen. */
  copies: Copy[] | undefined;
  /** For each snapshot, the id of its volume. */
  snapshots: string[] | undefined;
};

/** Undefined unless every figure is known. */
export function total(figures: readonly (number | undefined)[] | undefined): number | undefined {
  return figures?.reduce((sum, one) => (sum === undefined || one === undefined ? undefined : sum + one), 0);
}
