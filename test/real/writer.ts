import { randomBytes } from "node:crypto";
import { kinds } from "../../src/kube/resources.ts";
import { fieldEnv } from "../../src/render/pod.ts";
import { CONTROL_PLANE, LEDGER_PORT } from "./addresses.ts";
import type { Bed } from "./attach.ts";
import { drbdOn, nodesOf } from "./health.ts";
import { until } from "./patience.ts";
import { TOOLS_IMAGE } from "./settings.ts";

const LABEL = "zea.test/writer";
const namespace = "default";

export type WriterOptions = {
  /** `failover` has the parameters of docs/use/failover.md, and `plain` only two replicas. */
  storageClass?: string;
  /** Parameters beyond those of `failover`, for which it gets a class of its own. */
  parameters?: Record<string, string>;
  size?: string;
  /** The node that it starts on. */
  on?: string;
  /** Changes the spec of its pod. */
  pod?(spec): void;
  /** Gives it a second claim, `NAME-more`, which it mounts and does not write to. */
  secondClaim?: boolean;
  /** What another writer's `snapshot` gave. `fill` makes the claim in another way than from that snapshot. */
  from?: { name: string; journal: { name: string; count: number }; fill?(claim: string): Promise<void> };
};

/** `nodes` are those that it may run on, if not all. */
function objectsOf(
  name: string,
  nodes: string[],
  { storageClass = "failover", size = "32Mi", on, from, pod: change, secondClaim }: WriterOptions,
) {
  const labels = { [LABEL]: name };
  const metadata = { name, namespace, labels };
  const among = (values: string[]) => ({
    matchExpressions: [{ key: "kubernetes.io/hostname", operator: "In", values }],
  });
  const container = {
    name: "writer",
    image: TOOLS_IMAGE,
    command: ["bash", "/writer.sh", CONTROL_PLANE, String(LEDGER_PORT)],
    env: [{ name: "JOURNAL", value: name }, fieldEnv("POD", "metadata.uid"), fieldEnv("NODE", "spec.nodeName")],
    volumeMounts: [{ name: "data", mountPath: "/data" }],
  };
  const pod = {
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: 10,
    affinity: {
      nodeAffinity: {
        preferredDuringSchedulingIgnoredDuringExecution: on && [{ weight: 100, preference: among([on]) }],
        requiredDuringSchedulingIgnoredDuringExecution:
          nodes.length > 0 ? { nodeSelectorTerms: [among(nodes)] } : undefined,
      },
    },
    containers: [container],
    volumes: [{ name: "data", persistentVolumeClaim: { claimName: name } }],
  };
  // The scheduler would pass over a node whose capacity is not published yet.
  const annotations = on && { "volume.kubernetes.io/selected-node": on };
  const claim = {
    storageClassName: storageClass,
    accessModes: ["ReadWriteOnce"],
    resources: { requests: { storage: size } },
    dataSource: from && { apiGroup: "snapshot.storage.k8s.io", kind: "VolumeSnapshot", name: from.name },
  };
  const names = secondClaim ? [name, `${name}-more`] : [name];
  for (const claimName of names.slice(1)) {
    container.volumeMounts.push({ name: "more", mountPath: "/more" });
    pod.volumes.push({ name: "more", persistentVolumeClaim: { claimName } });
  }
  change?.(pod);
  const set = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } };
  const [first, ...more] = names.map((one) => ({
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: { ...metadata, name: one, annotations },
    spec: claim,
  }));
  return [first, { apiVersion: "apps/v1", kind: "StatefulSet", metadata, spec: set }, ...more];
}

/** The class `failover` with further parameters. It goes with the writers. */
async function addClass(bed: Bed, name: string, more: Record<string, string>) {
  const usual = await bed.get("storageclass", "failover");
  await bed.apply({
    ...usual,
    metadata: { name, labels: { [LABEL]: name } },
    parameters: { ...usual.parameters, ...more },
  });
}

/** A StatefulSet whose pod writes what the ledger dictates to a volume of its own. It has written when this returns. */
export async function startWriter(bed: Bed, options: WriterOptions = {}) {
  const name = `db-${randomBytes(2).toString("hex")}`;
  await bed.openJournal(name, options.from?.journal);
  if (options.parameters) await addClass(bed, name, options.parameters);
  const [claim, set, ...more] = objectsOf(name, bed.realKubelets, {
    ...options,
    ...(options.parameters && { storageClass: name }),
  });
  if (options.from?.fill) {
    await options.from
      .fill(name)
      .finally(() => bed.kubectl("label", "persistentvolumeclaim", name, `${LABEL}=${name}`).catch(() => {}));
  } else await bed.apply(claim);
  await bed.apply(...more, set);
  const stints = async () => (await bed.journal(name)).stints.filter(({ writes }) => writes > 0);
  /** The pods that have written, as far as the scenario knows of them. */
  const expected = new Set<string>();

  const writer = {
    name,
    /** The name of its PersistentVolume, and so of its DRBD resource. */
    volume: "",
    /** Where it last wrote. */
    node: "",
    /** Waits until a new pod has written, and gives the time of that. */
    async moves(): Promise<number> {
      const isNew = async () => (await stints()).find(({ pod }) => !expected.has(pod));
      const { pod, node, first } = await until(isNew, { what: `a new pod of ${name} to write`, intervalMs: 250 });
      expected.add(pod);
      writer.node = node;
      return first;
    },
    /** Waits until it has written this many more records. */
    async writes(count = 5) {
      const before = (await bed.journal(name)).count;
      await until(async () => (await bed.journal(name)).count >= before + count, { what: `${name} to write` });
    },
    /** The longest time without an acknowledged write, of those that ended after `since`. */
    pausedSeconds: async (since = 0) => (await bed.journal(name, since)).longestPauseMs / 1000,
    /** The pods that took its place without `moves` having been called. */
    async strayPods(): Promise<string[]> {
      const pods = await bed.client.list(kinds.Pod, { namespace, labelSelector: `${LABEL}=${name}` });
      const current = pods.map(({ metadata }) => (metadata.deletionTimestamp ? "being deleted" : metadata.uid));
      return [...new Set([...(await stints()).map(({ pod }) => pod), ...current])].filter((pod) => !expected.has(pod));
    },
    /** For faults that may or may not move it. */
    async excuseMoves() {
      for (const { pod, node } of await stints()) {
        expected.add(pod);
        writer.node = node;
      }
    },
    /** The nodes that hold its data, and those that only vote or attach. */
    async replicas() {
      const all = await bed.linstorGet(`/v1/resource-definitions/${writer.volume}/resources`);
      const nodes = (diskless: boolean) =>
        all.filter(({ flags = [] }) => flags.includes("DISKLESS") === diskless).map(({ node_name }) => node_name);
      return { disks: nodes(false).sort(), diskless: nodes(true).sort() };
    },
    async snapshot(volumeSnapshotClassName = "replicated") {
      const journal = { name, count: (await bed.journal(name)).count };
      const metadata = { name: `${name}-${journal.count}`, namespace, labels: claim.metadata.labels };
      const spec = { volumeSnapshotClassName, source: { persistentVolumeClaimName: name } };
      await bed.apply({ apiVersion: "snapshot.storage.k8s.io/v1", kind: "VolumeSnapshot", metadata, spec });
      await bed.kubectl(
        "wait",
        `volumesnapshot/${metadata.name}`,
        "--for=jsonpath={.status.readyToUse}=true",
        "--timeout=8m",
      );
      return { name: metadata.name, journal };
    },
    /** Starts its pod again, as after a restore of the cluster. */
    deploy: () => bed.apply(set),
    undeploy: () => bed.kubectl("delete", "statefulset", name, "--cascade=foreground", "--timeout=8m"),
    /**
     * By node, a checksum of the blocks in use on that node's own disk, for a volume that nothing writes. Free blocks
     * may differ: after growth, one holds each replica's old metadata.
     */
    async checksums(): Promise<Record<string, string>> {
      const sums = (await nodesOf(bed)).map(async (node) => {
        const [device] = (await drbdOn(bed, node)).find((resource) => resource.name === writer.volume)?.devices ?? [];
        if (device?.["disk-state"] !== "UpToDate") return [];
        const read = 'disk=$(ls /dev/*/"$1"_00000) && blockdev --flushbufs "$disk" && e2image -ra "$disk" - | cksum';
        return [[node, await bed.onNode(node, "bash", "-o", "pipefail", "-c", read, "read", writer.volume)]];
      });
      return Object.fromEntries((await Promise.all(sums)).flat());
    },
  };
  await writer.moves();
  if (options.on && writer.node !== options.on)
    throw new Error(`${name} began on ${writer.node}, not on ${options.on}`);
  writer.volume = (await bed.client.get(kinds.PersistentVolumeClaim, { name, namespace })).spec.volumeName;
  return writer;
}

export type Writer = Awaited<ReturnType<typeof startWriter>>;

/** Deletes every writer, with its claim and snapshots, and waits until LINSTOR has no volume. */
export async function removeWriters(bed: Bed) {
  await bed.kubectl("delete", "volumeschedules,volumesnapshots", "--all", "--timeout=8m");
  const objects = "statefulsets,persistentvolumeclaims,storageclasses";
  await bed.kubectl("delete", objects, `--selector=${LABEL}`, "--timeout=8m");
  await until(async () => (await bed.linstorGet("/v1/resource-definitions")).length === 0, {
    what: "LINSTOR to have no volume",
  });
}
