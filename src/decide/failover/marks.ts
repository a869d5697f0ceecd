/** What agents write on a Node: Piraeus's taints, and one annotation that records the causes. */

import { isRecord, timestamp } from "../../kube/model/object.ts";
import type { Taint } from "../../kube/model/types.generated.ts";
import { parsedOrUndefined } from "../../runtime/model/json.ts";

export const LOST_QUORUM = "drbd.linbit.com/lost-quorum";
export const FORCE_IO_ERROR = "drbd.linbit.com/force-io-error";
export const RECORD_ANNOTATION = "piraeus.io/fail-over";

/**
 * Each map is keyed by DRBD resource. Any agent may add to a node's record. Only the node's own agent removes entries.
 */
export type NodeRecord = {
  /** The causes of `lost-quorum`, each with the name of a PersistentVolume. */
  taintedFor: Map<string, string>;
  /** The resources for which the node itself reports no quorum, each with the name of a PersistentVolume. */
  noQuorum: Map<string, string>;
  /** When a survivor last found that it could take over, on the API server's clock. */
  promotable: Map<string, number>;
  /** When each survivor last reported losing the node, on the API server's clock. Keyed by `<resource>/<survivor>`. */
  lostBy: Map<string, number>;
};

const isInfinite = (value: unknown): boolean => typeof value === "number" && !Number.isFinite(value);

/** Whatever is not understood counts as absent, which can only hold a fail-over back. */
export function parseRecord(text: string | undefined): NodeRecord {
  const parsed = parsedOrUndefined(text ?? "{}");
  const part = <T>(key: keyof NodeRecord, type: "string" | "number"): Map<string, T> => {
    const entries = isRecord(parsed) && isRecord(parsed[key]) ? Object.entries(parsed[key]) : [];
    return new Map(entries.filter((entry): entry is [string, T] => typeof entry[1] === type && !isInfinite(entry[1])));
  };
  return {
    taintedFor: part("taintedFor", "string"),
    noQuorum: part("noQuorum", "string"),
    promotable: part("promotable", "number"),
    lostBy: part("lostBy", "number"),
  };
}

/** Undefined for an empty record. Equal records give equal text. */
export function formatRecord(record: NodeRecord): string | undefined {
  const parts = Object.entries(record)
    .filter(([, part]) => part.size > 0)
    .map(([key, part]) => [key, Object.fromEntries([...part].sort())])
    .sort(([a], [b]) => (String(a) < String(b) ? -1 : 1));
  return parts.length > 0 ? JSON.stringify(Object.fromEntries(parts)) : undefined;
}

export const lostByKey = (resource: string, survivor: string): string => `${resource}/${survivor}`;

/** The DRBD resource of a key in any part of a record. */
export const resourceOfKey = (key: string): string => key.split("/")[0] ?? key;

export function copyRecord({ taintedFor, noQuorum, promotable, lostBy }: NodeRecord): NodeRecord {
  return {
    taintedFor: new Map(taintedFor),
    noQuorum: new Map(noQuorum),
    promotable: new Map(promotable),
    lostBy: new Map(lostBy),
  };
}

/** These two return `taints` itself if nothing changes. */
export function withTaint(taints: Taint[], key: string, serverNow: number, effect = "NoSchedule"): Taint[] {
  if (taints.some((taint) => taint.key === key && taint.effect === effect)) return taints;
  return [...taints, { key, effect, timeAdded: timestamp(serverNow) }];
}

export function withoutTaint(taints: Taint[], key: string): Taint[] {
  return hasTaint(taints, key) ? taints.filter((taint) => taint.key !== key) : taints;
}

export const hasTaint = (taints: Taint[], key: string): boolean => taints.some((taint) => taint.key === key);
