/** What a claim's summary should say, and whether that is worth a write. */
import { isDeepStrictEqual } from "node:util";
import {
  type ClaimSummary,
  type Health,
  type Kind,
  SUMMARY_BYTES,
  type SummaryBytes,
} from "../../api/claim-summary.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { hasMoved } from "../../api/usage.ts";
import type { Named } from "../../kube/model/object.ts";
import type { PersistentVolume } from "../../kube/model/types.generated.ts";
import { idOf } from "../volume-ids.ts";

export type Observation = { pv: Named & PersistentVolume; kind: Kind; health: Health; usage: SummaryBytes | undefined };

/** Of the volume's size. */
const USAGE_STEP = 0.02;
const SYNC_STEP = 10;
const MAX_MESSAGE = 500;

/** Some releases of LINSTOR write a resync's progress into the disk's state. */
const withoutProgress = (text: string): string => text.replace(/\([\d.]+%\)/g, "");

export function summaryFor(
  { pv, kind, health, usage = {} }: Observation,
  uid: string,
  lease: string | undefined,
): ClaimSummary {
  const { state, message, syncPercent, replicas } = health;
  const { usedBytes, fileSystemBytes, footprintBytes, snapshotBytes } = usage;
  return {
    version: 1,
    state,
    ...(message && { message: withoutProgress(message).slice(0, MAX_MESSAGE) }),
    ...(syncPercent !== undefined && { syncPercent: Math.floor(syncPercent / SYNC_STEP) * SYNC_STEP }),
    replicas: replicas.map((one) => ({ ...one, state: withoutProgress(one.state) })),
    usage: { usedBytes, fileSystemBytes, footprintBytes, snapshotBytes },
    kind,
    volume: pv.metadata.name,
    id: idOf(pv.spec?.csi?.volumeHandle),
    uid,
    ...(lease && { lease }),
  };
}

/** `new` if the claim has no summary, `state` if its summary is wrong, and `usage` if only a figure has moved by a step. */
export function changeOf(
  shown: ClaimSummary | undefined,
  wanted: ClaimSummary,
  { spec }: PersistentVolume,
): "new" | "state" | "usage" | undefined {
  if (!shown) return "new";
  if (!isDeepStrictEqual({ ...shown, usage: {} }, { ...wanted, usage: {} })) return "state";
  const sizeBytes = bytesOf(spec?.capacity?.storage);
  const copies = wanted.replicas.filter(({ diskful }) => diskful).length || 1;
  const hasStepped = SUMMARY_BYTES.some((field) => {
    const whole = field === "footprintBytes" || field === "snapshotBytes" ? sizeBytes * copies : sizeBytes;
    return hasMoved(shown.usage[field], wanted.usage[field], whole, USAGE_STEP);
  });
  return hasStepped ? "usage" : undefined;
}
