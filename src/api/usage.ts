/** What a node measures of a local volume, in one annotation of its LogicalVolume, and when such a figure is written anew. */
import { isRecord } from "../kube/model/object.ts";
import type { LogicalVolume } from "./logical-volume.ts";

export const USAGE_ANNOTATION = "zea.piraeus.io/usage";

export type MeasuredUsage = {
  /** What it takes in its thin pool or directory. */
  usedBytes?: number | undefined;
  /** What `df` called used when the kubelet last asked. */
  fileSystemBytes?: number | undefined;
};

export const isByteCount = (value: unknown): value is number => Number.isSafeInteger(value) && Number(value) >= 0;

/** Undefined unless `text` is a JSON object. */
export function recordIn(text: string | undefined): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text ?? "null");
    return isRecord(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Empty if there is no annotation, and undefined if it cannot be read. */
export function usageOf({ metadata }: LogicalVolume): MeasuredUsage | undefined {
  const text = metadata.annotations?.[USAGE_ANNOTATION];
  if (text === undefined) return {};
  const { version, usedBytes, fileSystemBytes } = recordIn(text) ?? {};
  if (version !== 1) return undefined;
  return { ...(isByteCount(usedBytes) && { usedBytes }), ...(isByteCount(fileSystemBytes) && { fileSystemBytes }) };
}

export const usageText = (usage: MeasuredUsage): string => JSON.stringify({ version: 1, ...usage });

const LEAST_STEP = 2 ** 20;

/**
 * Whether a figure has moved far enough to be written: by `share` of the size, or by ten times that share of itself,
 * which keeps small figures meaningful. It is measured from what was written, so a figure that wobbles causes no writes.
 */
export function hasMoved(shown: number | undefined, now: number | undefined, sizeBytes: number, share = 0.01): boolean {
  if (shown === undefined || now === undefined) return shown !== now;
  return Math.abs(now - shown) >= Math.max(share * Math.min(sizeBytes, 10 * shown), LEAST_STEP);
}
