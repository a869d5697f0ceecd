import { isDeepStrictEqual } from "node:util";
import { mayHaveDrifted } from "../kube/applier.ts";
import type { Listener } from "../kube/informer.ts";
import type { Named } from "../kube/model/object.ts";
import type { Node, Pod } from "../kube/model/types.generated.ts";
import type { WorkQueue } from "../kube/queue.ts";
import type { Stored } from "../kube/resources.ts";
import { COMPONENT, LABEL } from "../render/names.ts";
import { followCertificates } from "./controllers/certificates/digests.ts";
import { controllerImage } from "./controllers/rollout/upgrade.ts";
import type { Context } from "./manager/context.ts";
import { ALL, type Queues } from "./queues.ts";
import { versionOf } from "./reports.ts";

function specChanged(current: Named | undefined, previous: Named | undefined): boolean {
  return (
    !current ||
    !previous ||
    versionOf(current) !== versionOf(previous) ||
    current.metadata.deletionTimestamp !== previous.metadata.deletionTimestamp
  );
}

/** Calls `handle` for the object as it was and as it is, since a change can move it from one key to another. */
function eachSide<T>(
  handle: (object: Stored<T>, current: Stored<T> | undefined, previous: Stored<T> | undefined) => void,
): Listener<T> {
  return (current, previous) => {
    for (const object of [previous, current]) if (object) handle(object, current, previous);
  };
}

/** Says which change prompts which reconciler, and queues everything once. Call it when the caches are filled. */
export function connectTriggers(context: Context, queues: Queues): void {
  const { applier, caches, linstor, settings, reports, metrics } = context;
  const addAll = (queue: WorkQueue, objects: Named[]): void => {
    for (const { metadata } of objects) queue.add(metadata.name, "routine");
  };
  const placeAll = (): void => addAll(queues.placement, [...caches.nodes.list(), ...caches.satellites.list()]);
  const renderAll = (): void => {
    queues.cluster.add(ALL);
    addAll(queues.satellite, caches.satellites.list());
  };
  const learnExternalVersion = (): void => {
    const { reach } = linstor;
    if (!caches.cluster()?.spec?.externalController) settings.setExternalVersion(undefined);
    else if (reach.is === "up") settings.setExternalVersion(reach.version);
  };
  const onCluster = (): void => {
    linstor.relocate();
    learnExternalVersion();
    queues.cluster.add(ALL);
    queues.controller.add(ALL);
    queues.soon(queues.rollout);
    placeAll();
  };

  caches.clusters.onChange((current, previous) =>
    specChanged(current, previous) ? onCluster() : queues.soon(queues.summary),
  );
  caches.configurations.onChange((current, previous) => {
    if (specChanged(current, previous)) placeAll();
    queues.soon(queues.summary);
  });
  caches.connections.onChange((current, previous) => {
    if (specChanged(current, previous) || !current?.status) queues.connections.add(ALL);
  });
  caches.imageConfig.onChange((current, previous) => {
    if (!isDeepStrictEqual(current?.data, previous?.data)) settings.setImageConfig(current?.data);
  });
  settings.onChange = renderAll;
  followCertificates(context, ({ metadata }) => {
    const owner = metadata.ownerReferences?.[0];
    if (owner?.kind === "LinstorSatellite") queues.satellite.add(owner.name);
    else queues.cluster.add(ALL);
  });
  caches.deployments.onChange((current, previous) => {
    const moved = previous && controllerImage(current) !== controllerImage(previous);
    if (moved) addAll(queues.satellite, caches.satellites.list());
    queues.soon(queues.rollout);
  });

  for (const cache of caches.owned.filter(({ resource }) => resource.kind !== "LinstorSatellite")) {
    cache.onChange(
      eachSide(({ kind, metadata }, current, previous) => {
        const owner = metadata.ownerReferences?.find(({ controller }) => controller);
        const drifted = mayHaveDrifted(current, previous) && !applier.isEcho(current);
        if (owner?.kind === "LinstorSatellite") (drifted ? queues.satellite : queues.registration).add(owner.name);
        else if (drifted) queues.cluster.add(ALL);
        else queues.soon(queues.summary);
        if (kind === "Service") linstor.relocate();
      }),
    );
  }
  caches.satellites.onChange(
    eachSide(({ metadata: { name } }, current, previous) => {
      if (mayHaveDrifted(current, previous) && !applier.isEcho(current)) queues.placement.add(name);
      if (specChanged(current, previous)) queues.satellite.add(name);
      else if (!isDeepStrictEqual(current?.metadata.annotations, previous?.metadata.annotations))
        queues.registration.add(name);
      // The operator's own status needs no second look, but one that was wiped does.
      else if (!current?.status?.conditions) queues.registration.add(name);
      queues.soon(queues.summary);
    }),
  );
  caches.nodes.onChange(
    eachSide(({ metadata: { name } }, current, previous) => {
      const differs = (part: (node: Stored<Node>) => unknown): boolean =>
        !isDeepStrictEqual(current && part(current), previous && part(previous));
      if (differs(({ metadata, spec }) => [metadata.uid, metadata.labels, metadata.annotations, spec]))
        queues.placement.add(name);
      if (differs(({ status }) => [status?.nodeInfo?.osImage])) queues.satellite.add(name);
      if (differs(({ status }) => status?.conditions)) queues.soon(queues.rollout);
      if (!current) queues.topology.add(name);
    }),
  );
  caches.csiNodes.onChange(eachSide(({ metadata }) => queues.topology.add(metadata.name)));
  caches.pods.onChange(
    eachSide((pod, current) => {
      const labels = pod.metadata.labels ?? {};
      const node = nodeOf(pod);
      if (node && labels[LABEL.satellite]) (current ? queues.registration : queues.satellite).add(node);
      if (node && labels[LABEL.component] === COMPONENT.csiNode) queues.topology.add(node);
      if (labels[LABEL.component] === COMPONENT.controller) linstor.relocate();
      queues.soon(queues.summary);
    }),
  );
  const stopping = ({ metadata, spec }: Stored<Pod>): void => {
    if (metadata.labels?.[LABEL.satellite] && spec?.nodeName && !spec.hostNetwork) queues.stopped.add(spec.nodeName);
  };
  caches.pods.onChange((current, previous) => {
    const goesOn = current?.metadata.uid === previous?.metadata.uid && !current?.metadata.deletionTimestamp;
    if (previous && !previous.metadata.deletionTimestamp && !goesOn) stopping(previous);
  });
  for (const pod of caches.pods.list()) if (pod.metadata.deletionTimestamp) stopping(pod);

  linstor.onNode = (name, asked) => {
    // A reconciler that is woken by its own writes would retry a failing one with no back-off.
    if (!asked && caches.satellites.get(name)) queues.registration.add(name);
    if (reports.satellites.get(name)?.unconfiguredMounts) queues.satellite.add(name);
    queues.topology.add(name);
  };
  linstor.onReach = () => {
    metrics.linstorUp.set(linstor.reach.is === "up" ? 1 : 0);
    learnExternalVersion();
    for (const queue of [queues.cluster, queues.controller, queues.usage, queues.connections, queues.rollout])
      queue.add(ALL);
    addAll(queues.topology, caches.nodes.list());
    for (const {
      metadata: { name },
    } of caches.satellites.list()) {
      if (!reports.placements.get(name)?.wanted) queues.placement.add(name, "routine");
      const report = reports.satellites.get(name);
      (report && !report.unconfiguredMounts ? queues.registration : queues.satellite).add(name, "routine");
    }
    queues.soon(queues.summary);
  };

  settings.setImageConfig(caches.imageConfig.list()[0]?.data);
  onCluster();

  /** A pod that is not scheduled yet has no node of its own, but its DaemonSet belongs to one. */
  function nodeOf({ metadata, spec }: Stored<Pod>): string | undefined {
    return (
      spec?.nodeName ??
      caches.daemonSets.get(metadata.ownerReferences?.[0]?.name ?? "")?.metadata.ownerReferences?.[0]?.name
    );
  }
}
