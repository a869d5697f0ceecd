import { beforeAll, describe, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { piraeus, useCluster } from "../support/cluster.ts";
import { sized } from "../support/size.ts";
import { brisk, filePool, fromLinstor, label, metric, podOf, resyncs, settled, storageCluster } from "./support.ts";

describe("100 nodes, under the operator's own RBAC", () => {
  const cluster = useCluster({ nodes: 100, operator: { args: [...brisk.args, "--leader-elect"] } });
  const inNamespace = (name) => ({ name, namespace: cluster.namespace });

  beforeAll(async () => {
    await Promise.all(["node-1", "node-2"].map((name) => label(cluster, name, { pair: "yes" })));
    const connection = piraeus("LinstorNodeConnection", "pair", {
      selector: [{ matchLabels: [{ key: "pair" }] }],
      properties: [{ name: "DrbdOptions/Net/protocol", value: "B" }],
    });
    // LINSTOR stores "no" as "false", which a literal comparison would write for ever.
    const properties = [
      { name: "DrbdOptions/auto-add-quorum-tiebreaker", value: "no" },
      { name: "Aux//team/", value: "db" },
    ];
    await cluster.apply(filePool, connection, storageCluster({ properties }));
    await cluster.untilReady();
  });

  test("reach Ready, with every node online and its pool registered", async () => {
    const { status } = await cluster.read("LinstorCluster", "linstorcluster");
    expect(status).toMatchObject({ satellites: "100/100", numberOfVolumes: 0, capacity: "0/10000GiB" });
    const nodes = await fromLinstor(cluster, "/nodes");
    expect(nodes.filter(({ connection_status }) => connection_status === "ONLINE")).toHaveLength(100);
    const pools = await fromLinstor(cluster, "/view/storage-pools");
    expect(pools.filter(({ storage_pool_name }) => storage_pool_name === "files")).toHaveLength(100);
    expect((await cluster.writes()).filter(({ code }) => code === 403)).toEqual([]);
  });

  test.each([
    ["while running", async () => {}],
    [
      "after a clean restart",
      async () => {
        expect(await cluster.killOperator("SIGTERM")).toBe(0);
        await cluster.startOperator();
      },
    ],
    ["after an API server restart", () => cluster.restartApiServer()],
    [
      "while free space wobbles",
      async () => {
        cluster.machine("node-7").disks.filesystem.freeKib -= 50_000;
      },
    ],
  ])("cause no writes %s", async (_, disturb) => {
    await settled(cluster);
    const toLinstor = cluster.linstor.writes.length;
    const writes = await cluster.writesDuring(async () => {
      await disturb();
      await expect.poll(async () => (await fetch(`${cluster.operator().healthUrl}/readyz`)).status).toBe(200);
      await expect.poll(() => metric(cluster.operator(), "zea_cluster_ready")).toBe(1);
      await resyncs(cluster);
    });
    expect(writes).toEqual([]);
    expect(cluster.linstor.writes.slice(toLinstor)).toEqual([]);
  });

  test("undo a hand edit with one write and no restart, and leave others' fields alone", async () => {
    const target = inNamespace("linstor-satellite.node-5");
    const image = async () =>
      (await cluster.client.get(kinds.DaemonSet, target)).spec.template.spec.containers[0].image;
    const [original, pod] = [await image(), podOf(cluster, "node-5")];
    await settled(cluster);
    const writes = await cluster.writesDuring(async () => {
      await cluster.client.patch(kinds.DaemonSet, target, "json", [
        { op: "add", path: "/metadata/labels/team", value: "db" },
        { op: "replace", path: "/spec/template/spec/containers/0/image", value: "edited" },
      ]);
      await expect.poll(image).toBe(original);
      await settled(cluster);
    });
    expect(writes.filter(({ subresource }) => !subresource)).toMatchObject([
      { resource: "daemonsets", name: target.name },
    ]);
    expect((await cluster.client.get(kinds.DaemonSet, target)).metadata.labels.team).toBe("db");
    expect(podOf(cluster, "node-5").metadata.uid).toBe(pod.metadata.uid);
  });

  test("keep what the CSI driver adds to the NFS objects, also when they are written again", async () => {
    const [service, config] = [inNamespace("linstor-csi-nfs"), inNamespace("linstor-csi-nfs-server-reactor-config")];
    await cluster.client.patch(kinds.Service, service, "json", [
      { op: "add", path: "/spec/ports/-", value: { name: "pvc-1", port: 1000 } },
      { op: "replace", path: "/metadata/labels/app.kubernetes.io~1version", value: "edited" },
    ]);
    await cluster.client.patch(kinds.ConfigMap, config, "merge", {
      data: { "pvc-1": "x" },
      metadata: { labels: null },
    });
    await expect.poll(async () => (await cluster.client.get(kinds.ConfigMap, config)).metadata.labels).toBeDefined();
    await settled(cluster);
    const { spec, metadata } = await cluster.client.get(kinds.Service, service);
    expect(spec.ports.map(({ port }) => port)).toEqual([999, 1000]);
    expect(metadata.labels["app.kubernetes.io/version"]).not.toBe("edited");
    expect((await cluster.client.get(kinds.ConfigMap, config)).data).toEqual({ "pvc-1": "x" });
  });

  test("restore a deleted object and an edited satellite", async () => {
    await cluster.client.delete(kinds.ClusterRole, { name: "linstor-controller" });
    await cluster.kubectl(
      "patch",
      "linstorsatellite",
      "node-9",
      "--type=merge",
      '--patch={"spec":{"deletionPolicy":"Delete"}}',
    );
    await expect.poll(() => cluster.client.get(kinds.ClusterRole, { name: "linstor-controller" })).toBeDefined();
    await expect
      .poll(async () => (await cluster.read("LinstorSatellite", "node-9")).spec.deletionPolicy)
      .toBe("Retain");
  });

  test("cost one LINSTOR write and no Kubernetes write for a label that is a property", async () => {
    await label(cluster, "node-3", { "topology.kubernetes.io/zone": "a" });
    await expect
      .poll(async () => (await cluster.client.get(kinds.CSINode, { name: "node-3" })).spec.drivers?.[0]?.topologyKeys)
      .toContain("topology.kubernetes.io/zone");
    await cluster.untilReady();
    await settled(cluster);
    const before = cluster.linstor.writes.length;
    const writes = await cluster.writesDuring(async () => {
      await label(cluster, "node-3", { "topology.kubernetes.io/zone": "b" });
      await expect.poll(() => cluster.linstor.writes.length).toBeGreaterThan(before);
      await settled(cluster);
    });
    expect(writes).toEqual([]);
    expect(cluster.linstor.writes.slice(before)).toMatchObject([{ method: "PUT", path: "/v1/nodes/node-3" }]);
  });
});

describe("a small cluster that runs for long", () => {
  const args = ["--requeue-interval=5ms", "--linstor-api-qps=0", "--leader-elect"];
  const cluster = useCluster({ operator: { args, env: { NODE_OPTIONS: "--max-old-space-size=64" } } });

  const stretch = sized(1_000, 5_000);

  test(`keeps its memory and connections flat over ${2 * stretch} reconciles`, async () => {
    await cluster.apply(filePool, storageCluster());
    await cluster.untilReady();
    const operator = cluster.operator();
    let beat = 0;
    // Between collections the heap only grows, so its lowest point over a stretch is what is really kept.
    async function runFor(reconciles) {
      const goal = (await metric(operator, "zea_reconciles_total")) + reconciles;
      const samples = { heap: [], handles: [] };
      while ((await metric(operator, "zea_reconciles_total")) < goal) {
        for (let round = 0; round < 5; round++) {
          await Promise.all([1, 2, 3].map((index) => label(cluster, `node-${index}`, { beat: `${beat++}` })));
        }
        samples.heap.push(await metric(operator, "nodejs_heap_space_size_used_bytes", 'space="old"'));
        samples.handles.push(await metric(operator, "nodejs_active_resources_total"));
      }
      return { heap: Math.min(...samples.heap), handles: Math.min(...samples.handles) };
    }
    await runFor(sized(1_000, 2_000));
    const early = await runFor(stretch);
    await runFor(stretch);
    const late = await runFor(stretch);
    expect(late.heap - early.heap).toBeLessThan(6 * 2 ** 20);
    expect(late.handles).toBeLessThanOrEqual(early.handles + 8);
    expect(operator.crashed.aborted).toBe(false);
  });
});
