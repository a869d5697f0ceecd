// Real API server, operator and command line. LINSTOR and DRBD are simulated.
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { INTEGRITY_REQUEST, recordOf } from "../../src/api/integrity.ts";
import { conditionOf } from "../../src/kube/model/conditions.ts";
import { kinds } from "../../src/kube/resources.ts";
import { adjustQuorum, noteOwnQuorum } from "../../src/sandbox/simulator/quorum.ts";
import { lacking } from "../monitoring/queries.ts";
import { brisk, clusterIs, filePool, metric, resyncs, settled, storageCluster } from "../operator/support.ts";
import { until, useCluster } from "../support/cluster.ts";
import { zea } from "../support/programs.ts";
import { simulateDrbd } from "./drbd.ts";

const nodes = ["node-1", "node-2"];
const cluster = useCluster({ nodes: 2, operator: brisk });
const drbd = simulateDrbd("pvc-db", nodes, 4);
const groups = new Set<string>();

const run = (args, input = "") =>
  zea([...args, "--kubeconfig", cluster.plane.kubeconfig, "--linstor-url", cluster.linstor.url], { input });
const json = async (...args) => JSON.parse((await run([...args, "-o", "json"])).stdout);
const pv = () => cluster.client.get(kinds.PersistentVolume, { name: "pvc-db" });
const condition = async () => conditionOf(await cluster.read("LinstorCluster", "linstorcluster"), "ReplicasConsistent");
const events = async () =>
  (await cluster.client.list(kinds.Event, { namespace: "default" }))
    .filter(({ regarding }) => regarding.kind === "PersistentVolumeClaim")
    .map(({ reason }) => reason);

beforeAll(async () => {
  await cluster.apply(storageCluster(), filePool);
  await cluster.untilReady();
  cluster.linstor.volumes.add({ name: "pvc-db", replicas: nodes });
  // Pools of files need no disks, and here pass for ones that can take a snapshot.
  for (const replica of cluster.linstor.world.definitions.get("pvc-db").replicas)
    replica.pool = { ...replica.pool, provider: "LVM_THIN" };
  for (const node of nodes) {
    cluster.machine(node).answer = (argv) => {
      if (argv[0] === "lvcreate") return groups.add(argv.join(" ")) && { exitCode: 0, stdout: "", stderr: "" };
      if (argv[1] === "status") drbd.tick();
      return drbd.run(node, argv);
    };
  }
  const spec = { accessModes: ["ReadWriteOnce"], storageClassName: "" };
  const [claimRef, size] = [{ namespace: "default", name: "db" }, { storage: "2Mi" }];
  const csi = { driver: "linstor.csi.linbit.com", volumeHandle: "pvc-db" };
  await cluster.apply(
    {
      ...{ apiVersion: "v1", kind: "PersistentVolume" },
      metadata: { name: "pvc-db" },
      spec: { ...spec, capacity: size, claimRef, csi },
    },
    {
      apiVersion: "v1",
      kind: "PersistentVolumeClaim",
      metadata: claimRef,
      spec: { ...spec, volumeName: "pvc-db", resources: { requests: size } },
    },
  );
  // No controller binds them here.
  const bind = (kind, target) =>
    cluster.client.patch(kind, { ...target, subresource: "status" }, "merge", { status: { phase: "Bound" } });
  await Promise.all([bind(kinds.PersistentVolume, { name: "pvc-db" }), bind(kinds.PersistentVolumeClaim, claimRef)]);
});

const definition = () => cluster.linstor.world.definitions.get("pvc-db");
const demotion = () => definition().props.get("DrbdOptions/Resource/on-suspended-primary-outdated");

test("a Primary is not demoted for as long as its volume has no quorum", async () => {
  await expect.poll(demotion).toBe("disconnect");
  const majority = { "DrbdOptions/Resource/quorum": "majority" };
  noteOwnQuorum(definition(), majority);
  adjustQuorum(definition(), new Map());
  await expect.poll(demotion).toBeUndefined();
});

test("a split brain is told from a broken link, reported, and resolved only as chosen", async () => {
  const { volumes, world } = cluster.linstor;
  onTestFinished(volumes.cut(...nodes));
  world.drbd.apartAs = "StandAlone";
  drbd.cut("node-2");
  drbd.on("node-2").links[0].state = "StandAlone";
  drbd.write("node-1", 0);
  expect(await json("volumes", "resolve", "default/db")).toMatchObject({ split: [], exitCode: 0 });

  drbd.split("node-2");
  const chosen = [...drbd.on("node-1").blocks];
  await clusterIs(cluster, "ReplicasConsistent", "False", /default\/db: the data on node-1 and node-2 has diverged/);
  await expect.poll(demotion).toBe("disconnect");
  expect(await metric(cluster.operator(), "zea_volume_inconsistent", "SplitBrain")).toBe(1);
  expect(lacking(/^zea_volume_inconsistent/, await (await fetch(cluster.operator().metricsUrl)).text())).toEqual([]);
  const command = expect.stringContaining("zea volumes resolve default/db");
  expect((await json("status")).problems).toContainEqual(expect.objectContaining({ reason: "SplitBrain", command }));
  expect((await json("why", "pvc", "db", "-n", "default")).causes).toContainEqual(
    expect.objectContaining({ reason: "SplitBrain", commands: [{ command }] }),
  );

  expect(await run(["volumes", "resolve", "default/db", "--yes"])).toMatchObject({ code: 2 });
  const { annotations, discard } = await json("volumes", "resolve", "default/db", "--keep=node-2", "--dry-run");
  expect(discard).toEqual([{ node: "node-1", snapshot: expect.stringContaining("split-brain-") }]);
  // What the claim's owner writes is no request.
  await cluster.kubectl("annotate", "pvc", "db", `${INTEGRITY_REQUEST}=${annotations[INTEGRITY_REQUEST]}`);
  await resyncs(cluster);
  expect(drbd.commands).toEqual([]);

  const { code, stdout, stderr } = await run(["volumes", "resolve", "default/db"], "node-1\n");
  expect(code, stdout + stderr).toBe(0);
  expect(stdout).toMatch(/node-2 +UpToDate +- +512Ki/);
  expect(drbd.nodes.map(({ blocks }) => blocks)).toEqual([chosen, chosen]);
  expect([...groups]).toEqual([expect.stringMatching(/--name pvc-db_00000_split-brain-\S+ \S*\/pvc-db_00000$/)]);
  await expect.poll(condition).toBeUndefined();
  await expect.poll(demotion).toBeUndefined();
  await expect.poll(events).toEqual(expect.arrayContaining(["SplitBrain", "SplitBrainResolved"]));
});

test("a changed block is found across a restart of the operator, and repaired on request", async () => {
  drbd.on("node-2").blocks[3] = -1;
  await cluster.killOperator();
  expect(await run(["volumes", "verify", "default/db", "--no-wait"])).toMatchObject({ code: 0 });
  await cluster.startOperator();
  await clusterIs(cluster, "ReplicasConsistent", "False", /node-1 and node-2 differ in 512 KiB/);
  expect((await json("volumes", "--unhealthy")).volumes).toMatchObject([{ state: "Degraded" }]);
  expect(await json("volumes", "verify", "default/db", "--repair-from=node-1", "--yes")).toMatchObject({
    ...{ exitCode: 0, overwrite: [{ node: "node-2" }], verified: { differences: [] } },
  });
  expect(drbd.on("node-2").blocks).toEqual(drbd.on("node-1").blocks);
  await expect.poll(condition).toBeUndefined();
});

test("the schedule verifies, and then the cluster is quiet again", async () => {
  const before = recordOf(await pv()).verified.at;
  await cluster.apply(storageCluster({ verify: { interval: "1s" } }));
  await until(async () => recordOf(await pv()).verified.at !== before);
  await cluster.apply(storageCluster({ verify: { interval: "24h" } }));
  await cluster.untilReady();
  await until(async () => !recordOf(await pv()).job);
  await settled(cluster);
  expect(await cluster.writesDuring(() => resyncs(cluster))).toEqual([]);
});
