/**
 * The real controller manager and scheduler at their default timings and rates, the real operator and real agents.
 * Kubelets, the CSI driver and DRBD are simulated. Each test has three nodes of its own.
 */
import { describe, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { currentlyReady } from "../../src/sandbox/nodes/pod-status.ts";
import { CUT_LABEL, runVolumes, SANDBOX_IMAGE } from "../../src/sandbox/volumes/volumes.ts";
import { piraeus, startTestCluster, until } from "../support/cluster.ts";
import { useResource } from "../support/control-plane.ts";
import { program } from "../support/programs.ts";
import { DRIVER, podSpec, workload } from "./objects.ts";

const GROUPS = ["statefulset", "deployment", "controllers", "partition", "restart"];
const groupOf = (node = "") => node.split("-")[0];
const slowly = { intervalMs: 100, timeoutMs: 240_000 };

const cluster = useResource(async () => {
  const nodes = GROUPS.flatMap((group) => [1, 2, 3].map((n) => ({ name: `${group}-${n}`, labels: { group } })));
  const operator = { args: [`--image=${SANDBOX_IMAGE}`], webhook: false };
  const started = await startTestCluster({ nodes, controllers: "real", defaultRates: true, operator });
  const mayShare = (first, node) => groupOf(first) === groupOf(node);
  const volumes = await runVolumes(started, { agentProgram: program("failover"), report: () => {}, mayShare });
  // Both controllers start on controllers-1, and later may go to any node of that group.
  const podTemplate = { spec: { nodeSelector: { group: "controllers" } } };
  const off = { enabled: false };
  await started.kubectl("cordon", "controllers-2", "controllers-3");
  await started.apply(
    piraeus("LinstorCluster", "linstorcluster", {
      controller: { podTemplate },
      csiController: { podTemplate },
      csiNode: off,
      nfsServer: off,
      affinityController: off,
    }),
    {
      ...{ apiVersion: "storage.k8s.io/v1", kind: "StorageClass", metadata: { name: "replicated" } },
      ...{ provisioner: DRIVER, volumeBindingMode: "WaitForFirstConsumer", parameters: { placementCount: "2" } },
    },
  );
  const ready = (pattern) =>
    started.pods.informer.list().filter((pod) => pattern.test(pod.metadata.name) && currentlyReady(pod));
  await until(() => ready(/^(linstor-(satellite|controller|csi-controller)|ha-controller)/).length === 32, slowly);
  return { ...started, volumes, ready };
});

const cut = (name: string, how: string | null) =>
  cluster.client.patch(kinds.Node, { name }, "merge", { metadata: { labels: { [CUT_LABEL]: how } } });

/** Waits until the group's pod runs elsewhere than `not`, with its volume attached there alone and writable. */
async function running(group: string, not?: string) {
  const { claims, attachments, replication } = cluster.volumes;
  return until(() => {
    const volume = claims.get(group, "default").spec.volumeName;
    const node = cluster.ready(new RegExp(`^${group}-`)).find(({ spec }) => spec.nodeName !== not)?.spec.nodeName;
    const attached = attachments.list().filter(({ spec }) => spec.source.persistentVolumeName === volume);
    const alone = attached.length === 1 && attached[0].spec.nodeName === node && attached[0].status.attached;
    return alone && replication.isWritable(volume, node) && node;
  }, slowly);
}

async function deploy(kind: string, group: string) {
  const spec = {
    storageClassName: "replicated",
    accessModes: ["ReadWriteOnce"],
    resources: { requests: { storage: "1Gi" } },
  };
  await cluster.apply(
    { apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name: group, namespace: "default" }, spec },
    workload(kind, group, { ...podSpec([group]), nodeSelector: { group } }),
  );
  const node = await running(group);
  await whole(group);
  return node;
}

/** Waits until all three agents are ready, and no node of the group has a taint. */
async function whole(group: string) {
  for (const name of [1, 2, 3].map((n) => `${group}-${n}`)) {
    await until(async () => (await fetch(`${cluster.volumes.agent(name).url}/readyz`)).ok, slowly);
    await until(() => !cluster.nodes.informer.get(name).spec.taints?.some(({ key }) => key.startsWith("drbd")), slowly);
  }
}

/** The agents' own events show that they moved it, and not Kubernetes's slower ways. */
async function actionsOn(group: string) {
  const volume = cluster.volumes.claims.get(group, "default").spec.volumeName;
  const events = await cluster.client.list(kinds.Event, {
    fieldSelector: `regarding.name=${volume},reason=VolumeWithoutQuorum`,
  });
  return events.map(({ action }) => action);
}

describe.concurrent("after a fault", { timeout: 600_000 }, () => {
  test.for(["StatefulSet", "Deployment"])(
    "a %s's pod ends up attached on a survivor, twice in a row",
    async (kind, { expect }) => {
      const group = kind.toLowerCase();
      const first = await deploy(kind, group);
      await cut(first, "power");
      const second = await running(group, first);
      await cut(first, null);
      await whole(group);
      await cut(second, "power");
      expect(groupOf(await running(group, second))).toBe(group);
      await expect.poll(() => actionsOn(group)).toEqual(["ReleasedVolume", "ReleasedVolume"]);
    },
  );

  test("so does one whose node also ran the LINSTOR and CSI controllers", async ({ expect }) => {
    const nodesOfControllers = () => cluster.ready(/^linstor-(csi-)?controller/).map(({ spec }) => spec.nodeName);
    const dead = await deploy("StatefulSet", "controllers");
    expect(nodesOfControllers()).toEqual([dead, dead]);
    await cluster.kubectl("uncordon", "controllers-2", "controllers-3");
    await cut(dead, "power");
    await running("controllers", dead);
    expect(nodesOfControllers().map((node) => node === dead)).toEqual([false, false]);
    await expect.poll(() => actionsOn("controllers")).toEqual(["ReleasedVolume"]);
  });

  test("and so does one whose live node is cut off, while one whose satellite restarts for longer stays", async ({
    expect,
  }) => {
    const node = await deploy("StatefulSet", "restart");
    const [{ metadata }] = cluster.ready(/^restart-/);
    const actions = async (name) =>
      (await cluster.client.list(kinds.Event, { fieldSelector: `regarding.name=${name}` })).map(({ action }) => action);
    const release = cluster.pods.hold((pod) => pod.metadata.name.startsWith(`linstor-satellite.${node}`));
    await cluster.kubectl("-n", cluster.namespace, "rollout", "restart", `daemonset/linstor-satellite.${node}`);
    await expect.poll(() => actions(metadata.name)).toContain("SatelliteRestart");

    const first = await deploy("StatefulSet", "partition");
    await cut(first, "storage");
    await running("partition", first);
    await expect.poll(() => actionsOn("partition")).toContain("ForcedVolumeDemotion");
    await cut(first, null);
    await whole("partition");

    release();
    await running("restart");
    expect(cluster.ready(/^restart-/).map((pod) => pod.metadata.uid)).toEqual([metadata.uid]);
    expect([await actionsOn("restart"), await actions(node)]).toEqual([
      [],
      expect.not.arrayContaining(["TaintedNode"]),
    ]);
  });
});
