/** Holds the images of a cluster that was taken over, and lets them go when asked: LINSTOR's first, then the rest. */

import { met, unmet } from "../../../decide/findings.ts";
import type { Next } from "../../../kube/queue.ts";
import { TAKE_OVER_RECORD } from "../../../render/names.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { clusterStatus } from "../../manager/status.ts";
import { onChangeOf, versionOf } from "../../manager/watch.ts";
import { LINSTOR_FIRST, planImages, whyImagesAreHeld } from "./plan.ts";
import { loadTakeOver, writeTakeOver } from "./record.ts";

export async function setup(manager: Manager): Promise<void> {
  const { context } = manager;
  const { caches, settings, events, options, log, signal } = context;
  const takeOver = await loadTakeOver(context);
  if (!takeOver) return;
  let held = takeOver.held ?? undefined;
  let wait = LINSTOR_FIRST;

  const publish = (): void => {
    const cluster = caches.cluster();
    const { upgrade } = planImages(context, held);
    settings.setInheritance({ held, upgrade });
    const patch = `kubectl patch linstorcluster ${cluster?.metadata.name} --type=merge -p '{"spec":{"takeOver":{"upgradeImages":true}}}'`;
    const kept = `the images that ran under Piraeus Operator are kept, as listed in ConfigMap ${TAKE_OVER_RECORD}. A newer LINSTOR migrates its database, with no way back. To upgrade: ${patch}`;
    clusterStatus(context).set(ALL, "takeover", {
      findings: { ImagesHeld: held && (upgrade ? met(wait, "Upgrading") : met(kept, "TakenOver")) },
      unready: held && upgrade ? unmet("UpgradeWaiting", wait) : undefined,
    });
  };

  const reconcile = async (): Promise<Next> => {
    const cluster = caches.cluster();
    if (!held || !cluster?.spec?.takeOver?.upgradeImages) return "onChange";
    const why = manager.isBusy("cluster") ? wait : whyImagesAreHeld(context, cluster);
    if (!why) {
      await writeTakeOver(context, { held: null });
      held = undefined;
      const message = "LINSTOR is upgraded; the other images follow";
      log.info(message);
      events.record(cluster, { type: "Normal", reason: "ImagesReleased", message }, signal);
    }
    if (why !== wait) {
      wait = why ?? wait;
      publish();
    }
    return why ? { afterMs: Math.min(2_000, options.resyncMs) } : "onChange";
  };
  const queue = manager.addController({ name: "takeover", reconcile });

  const refresh = (): void => {
    publish();
    queue.add(ALL);
  };
  onChangeOf(caches.clusters, versionOf, refresh);
  refresh();
}
