import { isForgotten, isWorthSampling, SAMPLE_EVERY_MS } from "../../decide/pools/trend.ts";
import type { KubeClient } from "../../kube/client.ts";
import { kinds } from "../../kube/resources.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Logger } from "../../runtime/log.ts";
import { type History, historyData, historyIn, historyKey } from "./history.ts";
import type { Store } from "./stores.ts";
import { takenBytesOf } from "./usage.ts";

type Options = { client: KubeClient; namespace: string; name: string; clock: Clock; log: Logger; signal: AbortSignal };

/** The pools of a new cluster are there by then, and share the first write. A failure is tried again after as long. */
const SETTLE_MS = 600_000;

/** Keeps the pools' history for one term of leadership. It looks every few hours, and writes only if a pool has changed. */
export class HistoryRecorder {
  history: History = new Map();
  readonly #options: Options;
  #dueAt = -Infinity;
  #hasRead = false;

  constructor(options: Options) {
    this.#options = options;
  }

  /** To be called with each new reading. It never rejects. */
  async take(stores: readonly Store[]): Promise<void> {
    const { client, namespace, name, clock, log, signal } = this.#options;
    if (clock.now() < this.#dueAt || stores.length === 0) return;
    this.#dueAt = clock.now() + SETTLE_MS;
    try {
      const stored = historyIn(await client.get(kinds.ConfigMap, { name, namespace }, { signal }));
      if (!stored) throw new Error("a later release has written it; delete it to start anew");
      this.history = stored;
      const now = clock.date().getTime();
      const newest = [...stored.values()].reduce((last, samples) => Math.max(last, samples.at(-1)?.[0] ?? 0), 0);
      const isFirst = !this.#hasRead;
      this.#hasRead = true;
      if (isFirst || Math.abs(now - newest) < SAMPLE_EVERY_MS) return;
      const next = withSamples(stored, stores, now);
      if (next) {
        const { apiVersion, kind } = kinds.ConfigMap;
        const object = { apiVersion, kind, metadata: { name, namespace }, data: historyData(next, now) };
        this.history = historyIn(await client.apply(object, { manager: name, signal })) ?? next;
      }
      this.#dueAt = clock.now() + SAMPLE_EVERY_MS;
    } catch (error) {
      if (!signal.aborted) log.warn({ configMap: name, error: messageOf(error) }, "cannot keep the pools' history");
    }
  }
}

/** Undefined if no pool has anything new. */
function withSamples(history: History, stores: readonly Store[], now: number): History | undefined {
  const present = new Set(stores.map(historyKey));
  const next = new Map([...history].filter(([key, samples]) => present.has(key) || !isForgotten(samples, now)));
  let isNews = false;
  for (const store of stores) {
    // A sample from the future was taken by a clock that was wrong.
    const samples = (history.get(historyKey(store)) ?? []).filter(([at]) => at < now);
    const bytes = takenBytesOf(store);
    if (!store.sizeBytes || bytes === undefined || !isWorthSampling(samples, bytes, store.sizeBytes)) continue;
    next.set(historyKey(store), [...samples, [now, bytes]]);
    isNews = true;
  }
  return isNews ? next : undefined;
}
