import fc from "fast-check";
import { beforeAll, describe, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { piraeus, startTestCluster, useCluster } from "../support/cluster.ts";
import {
  brisk,
  clusterIs,
  configuration,
  filePool,
  fromLinstor,
  label,
  metric,
  satelliteIs,
  settled,
  storageCluster,
} from "./support.ts";

describe("with LINSTOR in trouble", () => {
  const cluster = useCluster({ operator: { args: [...brisk.args, "--linstor-api-timeout=3s"] } });
  beforeAll(async () => {
    await cluster.apply(filePool, storageCluster());
    await cluster.untilReady();
  });
  const inject = (fault) => async () => cluster.linstor.inject(fault);
  const down = async () => {
    await cluster.linstor.down();
    return () => cluster.linstor.up();
  };

  test.each([
    ["down", down, /ECONNREFUSED/],
    ["too slow", inject({ effect: "hang" }), /3 ?s|3000/],
    ["answering errors", inject({ effect: "error" }), /500|code/],
    ["cutting its node list short", inject({ effect: "cut", path: /nodes$/ }), /nodes/],
    ["garbling its pools", inject({ effect: "garble", path: "storage-pools" }), /storage-pools/],
  ])("%s: status says so, nothing is taken for absent, and it recovers unaided", async (_, cause, message) => {
    await settled(cluster);
    const before = cluster.linstor.writes.length;
    const writes = await cluster.writesDuring(async () => {
      const mend = await cause();
      await clusterIs(cluster, "Available", "False", message);
      await clusterIs(cluster, "Ready", "False", /does not answer/);
      await satelliteIs(cluster, "node-1", "Available", "Unknown", /does not answer/);
      expect((await cluster.read("LinstorCluster", "linstorcluster")).status.capacity).toBe("0/300GiB");
      await mend();
      await cluster.untilReady();
    });
    expect(cluster.linstor.writes.slice(before)).toEqual([]);
    expect(writes.filter(({ subresource, resource }) => subresource !== "status" && resource !== "events")).toEqual([]);
  });

  test("objects are repaired while it hangs", async () => {
    const mend = cluster.linstor.inject({ effect: "hang" });
    const target = { name: "satellite-config.node-1", namespace: cluster.namespace };
    await cluster.client.delete(kinds.ConfigMap, target);
    await expect.poll(() => cluster.client.get(kinds.ConfigMap, target)).toBeDefined();
    mend();
  });

  test("a failing write is shown on its node and retried, while other nodes proceed", async () => {
    const mend = cluster.linstor.inject({ method: "PUT", path: /nodes\/node-2$/, effect: "error" });
    await cluster.apply(configuration("team", { properties: [{ name: "Aux/team", value: "db" }] }));
    await satelliteIs(cluster, "node-2", "Configured", "False");
    await expect.poll(async () => (await fromLinstor(cluster, "/nodes/node-3")).props["Aux/team"]).toBe("db");
    mend();
    await satelliteIs(cluster, "node-2", "Ready");
    expect((await fromLinstor(cluster, "/nodes/node-2")).props["Aux/team"]).toBe("db");
  });
});

describe("with one silent satellite", () => {
  const cluster = useCluster({ operator: brisk, simulator: { waits: { silenceMs: Infinity } } });

  test("a new node still gets its pool", async () => {
    await cluster.apply(filePool, storageCluster());
    await cluster.untilReady();
    cluster.machine("node-2").freeze();
    await cluster.nodes.add({ name: "node-4" });
    await satelliteIs(cluster, "node-4", "Ready");
    await clusterIs(cluster, "Available");
    cluster.machine("node-2").kill();
    await clusterIs(cluster, "Ready", "False", /satellite node-2: LINSTOR reports the node as OFFLINE/);
  });
});

describe("with two replicas", () => {
  const cluster = useCluster({ operator: false });

  test("a leader that was frozen past its lease writes nothing on waking", async () => {
    const args = [...brisk.args, "--leader-elect", "--leader-elect-lease-duration=6s"];
    const first = await cluster.startOperator({ args });
    await cluster.apply(storageCluster());
    await cluster.untilReady();
    const second = await cluster.startOperator({ args });
    expect([await metric(first, "zea_operator_leader"), await metric(second, "zea_operator_leader")]).toEqual([1, 0]);
    await settled(cluster);
    const writesBy = async (operator) =>
      (await metric(operator, "zea_kubernetes_requests_total", "PATCH")) +
      (await metric(operator, "zea_linstor_requests_total", "POST"));
    const before = await writesBy(first);

    process.kill(first.pid, "SIGSTOP");
    // Waits in the frozen process's sockets, to be acted on when it wakes.
    await cluster.nodes.add({ name: "node-4" });
    await satelliteIs(cluster, "node-4", "Ready");
    process.kill(first.pid, "SIGCONT");
    await expect.poll(() => first.log()).toContain("lost the lease");
    expect(await writesBy(first)).toBe(before);

    expect(await second.stop("SIGTERM")).toBe(0);
    await label(cluster, "node-1", { "topology.kubernetes.io/zone": "z" });
    await expect
      .poll(async () => (await fromLinstor(cluster, "/nodes/node-1")).props["Aux/topology/topology.kubernetes.io/zone"])
      .toBe("z");
  });
});

/** What must not depend on the way there. */
async function endState(cluster) {
  const stable = ({ kind, metadata, spec, data, status }) => ({
    kind,
    name: metadata.name,
    spec: kind === "Service" ? spec.ports : spec,
    data,
    conditions: kind.startsWith("Linstor")
      ? status.conditions.map(({ type, status, reason }) => [type, status, reason]).sort()
      : [],
  });
  const all =
    "linstorclusters,linstorsatellites,linstorsatelliteconfigurations,linstornodeconnections,ds,deploy,cm,svc,role";
  const objects = (await cluster.get(all, `--namespace=${cluster.namespace}`)).items.map(stable);
  const nodes = (await fromLinstor(cluster, "/nodes")).map(({ name, props, connection_status }) => [
    name,
    props,
    connection_status,
  ]);
  const pools = (await fromLinstor(cluster, "/view/storage-pools")).map((pool) => [
    pool.node_name,
    pool.storage_pool_name,
    pool.props,
  ]);
  const state = {
    objects,
    nodes: nodes.sort(),
    pools: pools.sort(),
    connections: (await fromLinstor(cluster, "/node-connections")).map(({ props }) => props),
    controller: await fromLinstor(cluster, "/controller/properties"),
  };
  // The template's digest covers the satellite's UID, which differs between any two clusters.
  const uids = /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<=template-digest":")\w+/g;
  return JSON.parse(JSON.stringify(state).replace(uids, "UID"));
}

test("killed again and again at seeded points, it ends in the state of an undisturbed run", {
  timeout: 400_000,
}, async () => {
  const pools = (...more) =>
    configuration("pools", {
      storagePools: [
        {
          name: "thin",
          lvmThinPool: {},
          source: { hostDevices: ["/dev/a"] },
          properties: [{ name: "Aux/a", value: "1" }],
        },
        ...more,
      ],
    });
  const connection = piraeus("LinstorNodeConnection", "all", {
    properties: [{ name: "DrbdOptions/Net/protocol", value: "B" }],
  });
  const zone = configuration("zone", { properties: [{ name: "Aux/topology/row", value: "1" }] });
  const stages = [
    { objects: [pools(), connection, storageCluster()], done: /1 pool/ },
    {
      objects: [zone, pools({ name: "files", filePool: {} }), storageCluster({ nfsServer: { enabled: false } })],
      done: /2 pools/,
    },
  ];

  async function run(killPoints) {
    const cluster = await startTestCluster({ operator: false });
    try {
      for (const index of [1, 2, 3]) cluster.machine(`node-${index}`).disks.addDevice({ path: "/dev/a" });
      const options = { ...brisk, webhook: false, wait: false };
      const progress = async () => (await cluster.writes()).length + cluster.linstor.writes.length;
      let kills = 0;
      for (const { objects, done } of stages) {
        await cluster.apply(...objects);
        const isDone = async () => {
          const { metadata, status } = await cluster.read("LinstorCluster", "linstorcluster");
          return status?.conditions.some(
            (one) => one.type === "Ready" && one.status === "True" && one.observedGeneration === metadata.generation,
          );
        };
        for (const writes of killPoints) {
          if (await isDone()) break;
          const goal = (await progress()) + writes;
          await cluster.startOperator(options);
          await expect.poll(async () => (await progress()) >= goal || (await isDone()), { interval: 5 }).toBe(true);
          await cluster.killOperator("SIGKILL");
          kills++;
        }
        await cluster.startOperator(options);
        await cluster.untilReady();
        for (const index of [1, 2, 3]) await satelliteIs(cluster, `node-${index}`, "Configured", "True", done);
        await settled(cluster);
        await cluster.killOperator("SIGKILL");
      }
      const formats = cluster.linstor.writes.filter(({ path }) => path.includes("physical-storage")).length;
      return { state: await endState(cluster), formats, kills };
    } finally {
      await cluster.stop();
    }
  }

  const undisturbed = await run([]);
  const disturbed = await run(fc.sample(fc.integer({ min: 1, max: 8 }), { seed: 3, numRuns: 12 }));
  expect(disturbed.kills).toBeGreaterThan(5);
  expect(disturbed.formats).toBe(3);
  expect(disturbed.state).toEqual(undisturbed.state);
});
