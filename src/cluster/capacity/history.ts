/** How the history of the pools is stored: in one ConfigMap for each kind of volume, as minutes since 1970 and MiB. */
import { isByteCount, recordIn } from "../../api/usage.ts";
import { type Sample, thinned } from "../../decide/pools/trend.ts";
import { isRecord } from "../../kube/model/object.ts";
import type { ConfigMap } from "../../kube/model/types.generated.ts";

/** By `historyKey`, the oldest sample first. */
export type History = Map<string, Sample[]>;

const FILE = "history.json";
const [MINUTE, MIB] = [60_000, 2 ** 20];
/** A ConfigMap holds 1 MiB. Well before that, each pool keeps one sample a day. */
const MAX_LENGTH = 256 * 1024;
/** Beyond it lie no dates. */
const LAST_MINUTE = 2 ** 32;

export const historyKey = ({ kind, node, name }: Record<"kind" | "node" | "name", string>): string =>
  `${kind}/${node}/${name}`;

/** What is damaged is left out. Undefined for a later release's format, which must not be overwritten. */
export function historyIn(object: ConfigMap | undefined): History | undefined {
  const { version, pools } = recordIn(object?.data?.[FILE]) ?? {};
  if (typeof version === "number" && version > 1) return undefined;
  const isSample = (one: unknown): one is Sample =>
    Array.isArray(one) && one.length === 2 && one.every(isByteCount) && Number(one[0]) < LAST_MINUTE;
  const samplesIn = (list: unknown): Sample[] =>
    (Array.isArray(list) ? list : [])
      .filter(isSample)
      .map(([minutes, mib]): Sample => [minutes * MINUTE, mib * MIB])
      .sort(([a], [b]) => a - b);
  return new Map(Object.entries(isRecord(pools) ? pools : {}).map(([key, list]) => [key, samplesIn(list)]));
}

export function historyData(history: History, now: number): Record<string, string> {
  const text = (coarse: boolean): string => {
    const stored = (samples: Sample[]): number[][] =>
      thinned(samples, now, coarse).map(([at, bytes]) => [Math.floor(at / MINUTE), Math.round(bytes / MIB)]);
    const pools = Object.fromEntries([...history].map(([key, samples]) => [key, stored(samples)]));
    return JSON.stringify({ version: 1, pools });
  };
  const whole = text(false);
  return { [FILE]: whole.length <= MAX_LENGTH ? whole : text(true) };
}
