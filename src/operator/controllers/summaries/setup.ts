import type { VolumeUsage } from "../../../cluster/capacity/usage.ts";
import { slicesOf } from "../../../cluster/linstor/slices.ts";
import type { ClusterState } from "../../../cluster/state.ts";
import type { Observation } from "../../../cluster/summaries/plan.ts";
import { SummaryPublisher } from "../../../cluster/summaries/publisher.ts";
import type { Next } from "../../../kube/queue.ts";
import { CSI_DRIVER } from "../../../render/names.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { persistentVolumes, volumeClaims } from "../../manager/volumes.ts";
import { differs } from "../../manager/watch.ts";
import { capacityResult } from "../capacity/results.ts";
import { usageResult } from "../usage/results.ts";
import { observeVolumes } from "./plan.ts";

/** With no new reading for this much longer than usual, the summaries no longer count as current. */
const PATIENCE_MS = 60_000;

/** Keeps the summary on each claim of a replicated volume. It works from the `usage` controller's readings. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { linstor, options, clock } = context;
  const pvs = persistentVolumes(context);
  let unread: [ClusterState, VolumeUsage[]] | undefined;
  let missing = new Set<string>();
  let publishedAt = -Infinity;
  const isCurrent = (): boolean =>
    linstor.reach.is === "up" && clock.now() - publishedAt < options.resyncMs + PATIENCE_MS;
  const publisher = new SummaryPublisher({ ...context, claims: volumeClaims(context), isCurrent });
  // The more volumes a reading has, the more changes share one.
  const readSoon = (): void => usageResult(context).wanted.notify(2_000 + 3 * pvs.size);

  async function* observe(state: ClusterState, usages: VolumeUsage[]): AsyncIterable<Observation[]> {
    const usage = new Map(usages.map((one) => [one.name, one]));
    const before = missing;
    missing = new Set();
    for await (const slice of slicesOf(state)) {
      const all = observeVolumes(
        { ...state, ...slice },
        slice.pvs.flatMap(({ metadata }) => usage.get(metadata.name) ?? []),
      );
      for (const { pv, health } of all) if (health.state === "Missing") missing.add(pv.metadata.name);
      // A volume can be newer than the reading, so it is missing only if the next one lacks it too.
      const sure = all.filter(({ pv: { metadata } }) => !missing.has(metadata.name) || before.has(metadata.name));
      if (sure.length < all.length) readSoon();
      yield sure;
    }
  }

  async function reconcile(): Promise<Next> {
    const measured = unread;
    unread = undefined;
    if (!measured) return "onChange";
    await publisher.publishSlices(observe(...measured));
    publishedAt = clock.now();
    return "onChange";
  }

  const queue = manager.addController({ name: "summaries", reconcile });
  capacityResult(context).measured.add((...measured) => {
    unread = measured;
    queue.add(ALL);
  });
  pvs.onChange((current, previous) => {
    const isNews = differs(current, previous, ({ spec, metadata }) => [spec?.claimRef?.uid, metadata.annotations]);
    if (isNews && publishedAt > -Infinity && current?.spec?.csi?.driver === CSI_DRIVER && current.spec.claimRef)
      readSoon();
  });
  const connections = new Map<string, string | undefined>();
  linstor.onNode((name) => {
    if (linstor.reach.is !== "up") return;
    const [before, now] = [connections.get(name), linstor.node(name)?.node.connection_status];
    if (now) connections.set(name, now);
    else connections.delete(name);
    if (before !== now && pvs.size > 0 && publishedAt > -Infinity) readSoon();
  });
}
