/** Holds the images of a cluster that was taken over, and lets them go when asked: LINSTOR's first, then the rest. */
import type { LinstorCluster } from "../../../api/cluster.ts";
import { met, unmet } from "../../../decide/findings.ts";
import { deploymentGap } from "../../../decide/pods.ts";
import { imageRelease, releaseOf } from "../../../kube/model/release.ts";
import type { Next } from "../../../kube/queue.ts";
import { unmetNeed } from "../../../render/compatibility.ts";
import { chooseImages } from "../../../render/images.ts";
import { COMPONENT, TAKE_OVER_RECORD } from "../../../render/names.ts";
import type { Context } from "../../manager/context.ts";
import { ALL, type Queues } from "../../queues.ts";
import { versionOf } from "../../reports.ts";
import { controllerImage } from "../rollout/upgrade.ts";
import { type TakeOver, writeTakeOver } from "./record.ts";

const LINSTOR_FIRST = "LINSTOR is upgraded first, and the other images follow once it answers";

/** Call before the queues run. */
export function connectTakeOver(context: Context, queues: Queues, takeOver: TakeOver): void {
  const { caches, settings, reports, events, options, log, signal } = context;
  let held = takeOver.held ?? undefined;
  let wait = LINSTOR_FIRST;

  const publish = (): void => {
    const cluster = caches.cluster();
    const upgrade = !held || cluster?.spec?.takeOver?.upgradeImages === true;
    settings.setInheritance({ held, upgrade });
    const patch = `kubectl patch linstorcluster ${cluster?.metadata.name} --type=merge -p '{"spec":{"takeOver":{"upgradeImages":true}}}'`;
    const kept = `the images that ran under Piraeus Operator are kept, as listed in ConfigMap ${TAKE_OVER_RECORD}. A newer LINSTOR migrates its database, with no way back. To upgrade: ${patch}`;
    reports.clusterStatus.set("takeover", {
      findings: { ImagesHeld: held && (upgrade ? met(wait, "Upgrading") : met(kept, "TakenOver")) },
      unready: held && upgrade ? unmet("UpgradeWaiting", wait) : undefined,
    });
    queues.soon(queues.summary);
  };

  const release = queues.create("takeover", 1, async (): Promise<Next> => {
    const cluster = caches.cluster();
    if (!held || !cluster?.spec?.takeOver?.upgradeImages) return "onChange";
    const why = queues.cluster.busy ? wait : obstacle(context, cluster);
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
  });

  caches.clusters.onChange((current, previous) => {
    if (current && previous && versionOf(current) === versionOf(previous)) return;
    publish();
    release.add(ALL);
  });
  publish();
  release.add(ALL);
}

/** Why the images other than LINSTOR's are still held. */
export function obstacle(context: Context, cluster: LinstorCluster): string | undefined {
  const { caches, linstor, reports, settings } = context;
  const { reach } = linstor;
  const applied = reports.cluster?.version === versionOf(cluster) && reports.cluster.applied.status === "True";
  if (!applied || reach.is !== "up") return LINSTOR_FIRST;
  const version = releaseOf(reach.version);
  const deployment = caches.deployments.get(COMPONENT.controller);
  const wanted = imageRelease(controllerImage(deployment)) ?? version;
  if (deployment && (deploymentGap(deployment) || wanted !== version)) return LINSTOR_FIRST;

  const images = { ...settings.current.images, inheritance: undefined };
  const need = unmetNeed(imageRelease(chooseImages(images, cluster.spec ?? {}).resolve("linstor-csi")), version);
  return (
    need &&
    `the other images wait, since ${need} and the controller is ${version}; upgrade the controller, or set spec.imageSource.tags.linstor-csi`
  );
}
