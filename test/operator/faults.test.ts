import { beforeAll, describe, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { useCluster } from "../support/cluster.ts";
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
