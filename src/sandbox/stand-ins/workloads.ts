import { isDeepStrictEqual } from "node:util";
import type { Informer } from "../../kube/informer.ts";
import { matchesNode, untoleratedTaints } from "../../kube/model/scheduling.ts";
import type { DaemonSet, Deployment, Node, Pod, PodSpec, Toleration } from "../../kube/model/types.generated.ts";
import type { Next } from "../../kube/queue.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { digestOf } from "../../render/names.ts";
import { type Context, follow, inBatches, keyOf, lookUp, startQueue } from "../context.ts";
import { currentlyReady } from "../nodes/pod-status.ts";

type Workload = Stored<DaemonSet> | Stored<Deployment>;

export type WorkloadOptions = {
  nodes: Informer<Node>;
  /** Indexed by `ownerKey`. */
  pods: Informer<Pod>;
  /** For benchmarks: DaemonSets that span nodes get a healthy status but no pods, and others report once Ready. */
  minimal?: boolean | undefined;
};

/** What the real DaemonSet controller adds to its pods. */
const daemonTolerations: Toleration[] = [
  ...["not-ready", "unreachable"].map((name) => ({ name, effect: "NoExecute" })),
  ...["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"].map((name) => ({
    name,
    effect: "NoSchedule",
  })),
].map(({ name, effect }) => ({ key: `node.kubernetes.io/${name}`, operator: "Exists", effect }));

export function ownerKey({ metadata }: Stored<Pod>): string | undefined {
  const owner = metadata.ownerReferences?.find(({ controller }) => controller);
  return owner && `${owner.kind}:${metadata.namespace}/${owner.name}`;
}

/**
 * Stands in for the controller manager and the scheduler: DaemonSets and Deployments get their pods, already placed,
 * and their status. Updates are not paced, and no garbage but these pods is collected.
 */
export async function runWorkloads(context: Context, { nodes, pods, minimal }: WorkloadOptions): Promise<void> {
  const { client } = context;
  const daemonSets = await follow(context, kinds.DaemonSet);
  const deployments = await follow(context, kinds.Deployment);
  const queue = startQueue(context, "the workload stand-in", reconcile);
  const enqueue = (workload: Workload | undefined): void =>
    workload && queue.add(`${workload.kind}:${keyOf(workload)}`);

  for (const informer of [daemonSets, deployments]) {
    informer.onChange((current: Workload | undefined, previous: Workload | undefined) => enqueue(current ?? previous));
    for (const workload of informer.list()) enqueue(workload);
  }
  pods.onChange((current, previous) => {
    const pod = current ?? previous;
    const key = pod && ownerKey(pod);
    if (key && /^(DaemonSet|Deployment):/.test(key)) queue.add(key);
  });
  nodes.onChange((current, previous) => {
    const name = (current ?? previous)?.metadata.name;
    for (const workload of [...daemonSets.list(), ...deployments.list()]) {
      if ((pinOf(workload.spec?.template.spec) ?? name) === name) enqueue(workload);
    }
  });

  async function reconcile(key: string): Promise<Next> {
    const [kind, name = ""] = key.split(":");
    const workload = kind === "DaemonSet" ? lookUp(daemonSets, name) : lookUp(deployments, name);
    const [owned, orphans] = split(
      pods.indexed(key),
      (pod) => pod.metadata.ownerReferences?.some(({ uid }) => uid === workload?.metadata.uid) ?? false,
    );
    await remove(orphans);
    if (!workload || workload.metadata.deletionTimestamp) return "onChange";
    if (kind === "DaemonSet") await reconcileDaemonSet(workload as Stored<DaemonSet>, owned);
    else await reconcileDeployment(workload as Stored<Deployment>, owned);
    return "onChange";
  }

  async function reconcileDaemonSet(daemonSet: Stored<DaemonSet>, owned: Stored<Pod>[]): Promise<void> {
    const spec = daemonSet.spec?.template.spec;
    const wanted = new Set(placesFor(spec, owned, daemonTolerations));
    const marks = {
      "controller-revision-hash": digestOf(JSON.stringify(daemonSet.spec?.template)),
      "pod-template-generation": daemonSet.metadata.annotations?.["deprecated.daemonset.template.generation"] ?? "1",
    };
    const isCurrent = (pod: Pod): boolean =>
      pod.metadata?.labels?.["controller-revision-hash"] === marks["controller-revision-hash"];
    let [scheduled, ready, updated] = [wanted.size, wanted.size, wanted.size];

    if (!minimal || pinOf(spec)) {
      const keepsOutdated = daemonSet.spec?.updateStrategy?.type === "OnDelete";
      const [kept, unwanted] = split(owned, (pod) => wanted.has(nodeOf(pod)) && (keepsOutdated || isCurrent(pod)));
      const taken = new Set(owned.map(nodeOf));
      const missing = [...wanted].filter((node) => !taken.has(node));
      await Promise.all([remove(unwanted), inBatches(missing, (node) => create(daemonSet, marks, node))]);
      // The new pods requeue this DaemonSet, and its status is written then.
      if (missing.length > 0) return;
      [scheduled, ready, updated] = [kept.length, kept.filter(currentlyReady).length, kept.filter(isCurrent).length];
      if (minimal && ready < scheduled) return;
    }
    await report(daemonSets, daemonSet, {
      desiredNumberScheduled: wanted.size,
      currentNumberScheduled: scheduled,
      numberMisscheduled: 0,
      numberReady: ready,
      numberAvailable: ready || undefined,
      numberUnavailable: wanted.size - ready || undefined,
      updatedNumberScheduled: updated || undefined,
    });
  }

  async function reconcileDeployment(deployment: Stored<Deployment>, owned: Stored<Pod>[]): Promise<void> {
    const replicas = deployment.spec?.replicas ?? 1;
    const places = placesFor(deployment.spec?.template.spec, owned, []);
    const hash = digestOf(JSON.stringify(deployment.spec?.template));
    const kept = owned
      .filter(({ metadata }) => metadata.labels?.["pod-template-hash"] === hash && !metadata.deletionTimestamp)
      .filter((pod) => places.includes(nodeOf(pod)))
      .slice(0, replicas);
    await remove(owned.filter((pod) => !kept.includes(pod)));
    for (let index = kept.length; index < replicas; index++) {
      const node = places[index % places.length];
      if (node) await create(deployment, { "pod-template-hash": hash }, node);
    }
    const ready = kept.filter(currentlyReady).length;
    const available = ready === replicas;
    await report(deployments, deployment, {
      replicas: kept.length || undefined,
      updatedReplicas: kept.length || undefined,
      readyReplicas: ready || undefined,
      availableReplicas: ready || undefined,
      unavailableReplicas: replicas - ready || undefined,
      conditions: [
        {
          type: "Available",
          status: available ? "True" : "False",
          reason: available ? "MinimumReplicasAvailable" : "MinimumReplicasUnavailable",
          lastTransitionTime: deployment.metadata.creationTimestamp,
          lastUpdateTime: deployment.metadata.creationTimestamp,
        },
      ],
    });
  }

  /** By name, so that every run places alike. A cordon or a NoSchedule taint keeps only new pods away. */
  function placesFor(spec: PodSpec | undefined, owned: Pod[], added: Toleration[]): string[] {
    const pin = pinOf(spec);
    const occupied = new Set(owned.map(nodeOf));
    const tolerations = [...(spec?.tolerations ?? []), ...added];
    const nodeAffinity = spec?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
    return (pin ? [nodes.get(pin) ?? []].flat() : nodes.list())
      .filter((node) => matchesNode({ nodeSelector: spec?.nodeSelector, nodeAffinity }, node))
      .filter((node) =>
        untoleratedTaints(withCordonTaint(node), tolerations).every(
          ({ effect }) => effect === "NoSchedule" && occupied.has(node.metadata.name),
        ),
      )
      .map(({ metadata }) => metadata.name)
      .sort();
  }

  async function create(workload: Workload, marks: Record<string, string>, nodeName: string): Promise<void> {
    const { apiVersion, kind, metadata, spec } = workload;
    const pod = await client.create({
      apiVersion: "v1",
      kind: "Pod",
      metadata: {
        name: "",
        generateName: `${metadata.name}-`,
        namespace: metadata.namespace,
        labels: { ...spec?.template.metadata?.labels, ...marks },
        annotations: spec?.template.metadata?.annotations,
        ownerReferences: [{ apiVersion, kind, name: metadata.name, uid: metadata.uid, controller: true }],
      },
      spec: { containers: [], ...spec?.template.spec, nodeName },
    });
    pods.note(pod);
  }

  function remove(unwanted: Stored<Pod>[]): Promise<void> {
    return inBatches(unwanted, async ({ metadata }) => {
      // No kubelet is left to confirm the end of a pod whose node is gone.
      const gracePeriodSeconds = nodes.get(nodeOf(pods.get(metadata.name, metadata.namespace) ?? {})) ? undefined : 0;
      if (metadata.deletionTimestamp && gracePeriodSeconds === undefined) return;
      await client.delete(kinds.Pod, metadata, { uid: metadata.uid, gracePeriodSeconds });
    });
  }

  async function report<T>(informer: Informer<T>, workload: Stored<T> & Workload, counts: object): Promise<void> {
    const { uid, generation } = workload.metadata;
    const status: unknown = JSON.parse(JSON.stringify({ ...counts, observedGeneration: generation }));
    if (isDeepStrictEqual(status, workload.status)) return;
    const patch = [
      { op: "replace", path: "/metadata/uid", value: uid },
      { op: "replace", path: "/status", value: status },
    ];
    informer.note(await client.patch(informer.resource, workload.metadata, "json", patch, { subresource: "status" }));
  }
}

/** The one node that a pod spec names. It spares a satellite's DaemonSet a look at every node. */
function pinOf(spec: PodSpec | undefined): string | undefined {
  const [term, ...others] =
    spec?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [];
  return others.length === 0 ? term?.matchFields?.find(({ operator }) => operator === "In")?.values?.[0] : undefined;
}

/** The real controller manager adds this taint, and the scheduler acts as if it were there already. */
function withCordonTaint(node: Node): Node {
  if (!node.spec?.unschedulable) return node;
  const cordon = { key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" };
  return { spec: { taints: [...(node.spec.taints ?? []), cordon] } };
}

function nodeOf(pod: Pod): string {
  return pod.spec?.nodeName ?? "";
}

function split<T>(items: T[], test: (item: T) => boolean): [T[], T[]] {
  return [items.filter(test), items.filter((item) => !test(item))];
}
