/**
 * What Zea relies on when it takes a node out of service or brings it back. It always runs against the simulator, and
 * also against a real controller if ZEA_TEST_LINSTOR_CONTROL is set; docs/internals/linstor-simulator.md lists the settings.
 */
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { LinstorClient } from "../../src/linstor/client.ts";
import { POOL_BACKEND } from "../../src/linstor/model/properties.ts";
import { Code } from "../../src/linstor/model/return-codes.ts";
import { startSimulatedLinstor } from "../../src/sandbox/simulator/server.ts";
import { failureOf, nodeAt } from "./fixtures.ts";
import { rawCall, real } from "./real.ts";

const { ZEA_TEST_LINSTOR_CONTROL } = process.env;
const PATIENTLY = { timeout: 60_000 };

async function simulated() {
  const satellites = [1, 2, 3].map((n) => ({ name: `node-${n}`, address: `127.1.0.${n}` }));
  const machines = satellites.map(({ name, address }) => ({ hostname: name, addresses: [address] }));
  const linstor = await startSimulatedLinstor({ machines });
  const verbs = {
    "hold-resyncs": () => linstor.volumes.holdResyncs(),
    "finish-resyncs": () => linstor.volumes.finishResyncs(),
    use: (volume, node) => linstor.volumes.use(volume, node),
    stop: (node) => linstor.machine(node).die(),
    start: (node) => linstor.machine(node).start(machines.find(({ hostname }) => hostname === node)),
    "restart-controller": () => linstor.down().then(() => linstor.up()),
  };
  const control = async (verb, ...names) => verbs[verb](...names);
  return { url: linstor.url, satellites, directory: "/pools", control, close: () => linstor.close() };
}

describe("the simulated LINSTOR", () => contract(simulated));
describe.skipIf(!ZEA_TEST_LINSTOR_CONTROL)("the real LINSTOR at ZEA_TEST_LINSTOR_URL", { timeout: 240_000 }, () =>
  contract(async () => ({
    ...(await real()),
    control: (...words) => promisify(execFile)(ZEA_TEST_LINSTOR_CONTROL, words),
  })),
);

function contract(connect) {
  let target;
  let client;
  let a;
  let b;
  let c;
  let isOurs = false;
  const raw = (...request) => rawCall(target, ...request);
  const statusIs = (node, status) =>
    expect.poll(async () => (await client.getNode(node)).connection_status, PATIENTLY).toBe(status);
  const problems = (outcome) => outcome.filter(({ code }) => code === Code.notEvacuating);

  async function register(...names) {
    for (const name of names) {
      await client.createNode(nodeAt(name, target.satellites.find((one) => one.name === name).address));
      await statusIs(name, "ONLINE");
      const props = { [POOL_BACKEND]: `${target.directory}/${name}` };
      await client.createPool(name, { storage_pool_name: "pool1", provider_kind: "FILE_THIN", props });
    }
  }

  /** Each test has a name of its own, since a lost node keeps the files of its replicas. */
  async function makeVolume(name, ...nodes) {
    const path = `/resource-definitions/${name}`;
    await raw("POST", "/resource-groups", { name, select_filter: { place_count: nodes.length } });
    await raw("POST", "/resource-definitions", { resource_definition: { name, resource_group_name: name } });
    await raw("POST", `${path}/volume-definitions`, { volume_definition: { size_kib: 8192 } });
    const replicas = nodes.map((node_name) => ({ resource: { node_name, props: { StorPoolName: "pool1" } } }));
    await raw("POST", `${path}/resources`, replicas);
    await layout(name).toMatchObject(Object.fromEntries(nodes.map((node) => [node, "UpToDate"])));
  }

  function layout(volume) {
    const stateOf = ({ flags, state, volumes: [first] }) => {
      if (flags.includes("TIE_BREAKER")) return "tie-breaker";
      const disk = first.state?.disk_state?.replace(/^(SyncTarget|Inconsistent).*/, "filling") ?? "unknown";
      return state?.in_use ? `${disk}, in use` : disk;
    };
    const read = () => client.viewResources({ resources: [volume] });
    return expect.poll(async () => Object.fromEntries((await read()).map((r) => [r.node_name, stateOf(r)])), PATIENTLY);
  }

  async function whileDead(node, act) {
    await target.control("stop", node);
    try {
      await statusIs(node, "OFFLINE");
      await act();
    } finally {
      await target.control("start", node);
    }
  }

  beforeAll(async () => {
    target = await connect();
    if (target.satellites.length < 3) throw new Error("these tests need three satellites");
    [a, b, c] = target.satellites.map(({ name }) => name);
    client = new LinstorClient({ urls: target.url, tls: target.tls });
    isOurs = (await client.listNodes()).length + (await client.listResourceDefinitions()).length === 0;
    if (!isOurs) throw new Error("these tests delete every node and volume, so they need an empty controller");
  });
  afterEach(async () => {
    if (!isOurs) return;
    await target.control("finish-resyncs");
    for (const { name } of await client.listResourceDefinitions()) {
      await target.control("use", name);
      await expect.poll(() => raw("DELETE", `/resource-definitions/${name}`), PATIENTLY).toBeDefined();
      await expect.poll(() => raw("DELETE", `/resource-groups/${name}`), PATIENTLY).toBeDefined();
    }
    for (const { name } of await client.listNodes()) await client.deleteNode(name);
  }, 120_000);
  afterAll(async () => {
    client?.close();
    await target?.close();
  });

  test("an evacuation keeps the source until the copy has filled and the source is unused", async () => {
    await register(a, b);
    await makeVolume("moved", a);
    await target.control("hold-resyncs");
    await target.control("use", "moved", a);
    await layout("moved").toEqual({ [a]: "UpToDate, in use" });
    expect(problems(await client.evacuateNode(a))).toEqual([]);
    expect((await client.getNode(a)).flags).toEqual(["EVACUATE"]);
    await expect
      .poll(async () => (await client.viewResources({ nodes: [a] }))[0].volumes[0].state.replication_states, PATIENTLY)
      .toMatchObject({ [b]: { replication_state: "SyncSource" } });
    await target.control("finish-resyncs");
    await layout("moved").toEqual({ [a]: "UpToDate, in use", [b]: "UpToDate" });
    expect((await failureOf(client.deleteNode(a))).has(Code.inUse)).toBe(true);
    await target.control("use", "moved");
    await layout("moved").toEqual({ [b]: "UpToDate" });
    await client.deleteNode(a);
    expect(await client.getNode(a)).toBeUndefined();
  });

  test("with nowhere to go an evacuation only warns, and a restore cancels it", async () => {
    await register(a, b);
    await makeVolume("stuck", a, b);
    await raw("PUT", "/resource-groups/stuck", { override_props: { "Aux/a": "1" } });
    expect(await client.listResourceGroups()).toContainEqual({
      name: "stuck",
      props: { "Aux/a": "1" },
      select_filter: { place_count: 2 },
    });
    expect(problems(await client.evacuateNode(a))).toMatchObject([{ severity: "warning" }]);
    await client.restoreNode(a);
    expect((await client.getNode(a)).flags).toEqual([]);
    const [{ flags, props }] = await client.viewResources({ nodes: [a], resources: ["stuck", "absent"] });
    expect([flags, props.MigrateFrom]).toEqual([[], a.toUpperCase()]);
    expect((await failureOf(client.restoreNode(a))).status).toBe(500);
  });

  test("a restore does not stop a move that is under way", async () => {
    await register(a, b, c);
    await makeVolume("cancelled", a, b);
    await target.control("hold-resyncs");
    await client.evacuateNode(a);
    await layout("cancelled").toEqual({ [a]: "UpToDate", [b]: "UpToDate", [c]: "filling" });
    await client.restoreNode(a);
    await target.control("finish-resyncs");
    await layout("cancelled").toEqual({ [a]: "tie-breaker", [b]: "UpToDate", [c]: "UpToDate" });
  });

  test("a replica in use is not moved to a tie-breaker, and the node is flagged all the same", async () => {
    await register(a, b, c);
    await makeVolume("busy", a, b);
    await target.control("use", "busy", a);
    await layout("busy").toEqual({ [a]: "UpToDate, in use", [b]: "UpToDate", [c]: "tie-breaker" });
    expect((await failureOf(client.evacuateNode(a))).has(Code.inUse)).toBe(true);
    expect((await client.getNode(a)).flags).toEqual(["EVACUATE"]);
    await layout("busy").toEqual({ [a]: "UpToDate, in use", [b]: "UpToDate", [c]: "tie-breaker" });
  });

  test("after a restart of the controller, repeating the evacuation removes the source and adds nothing", async () => {
    await register(a, b, c);
    await makeVolume("stalled", a, b);
    await target.control("hold-resyncs");
    await client.evacuateNode(a);
    await target.control("restart-controller");
    await target.control("finish-resyncs");
    await layout("stalled").toEqual({ [a]: "UpToDate", [b]: "UpToDate", [c]: "UpToDate" });
    await client.evacuateNode(a);
    await layout("stalled").toEqual({ [b]: "UpToDate", [c]: "UpToDate" });
  });

  test("evacuating a node deletes a replica that is still filling there, with no replacement", async () => {
    await register(a, b, c);
    await makeVolume("filling", a);
    await target.control("hold-resyncs");
    await raw("POST", "/resource-definitions/filling/resources", [
      { resource: { node_name: b, props: { StorPoolName: "pool1" } } },
    ]);
    await layout("filling").toEqual({ [a]: "UpToDate", [b]: "filling", [c]: "tie-breaker" });
    await client.evacuateNode(b);
    await layout("filling").toEqual({ [a]: "UpToDate" });
  });

  test("evacuating a tie-breaker's node deletes it, even if no other node can take its place", async () => {
    await register(a, b, c);
    await makeVolume("witness", a, b);
    expect(problems(await client.evacuateNode(c))).toEqual([]);
    await layout("witness").toEqual({ [a]: "UpToDate", [b]: "UpToDate" });
  });

  test("deleting a node erases an unused volume's only replica", async () => {
    await register(a);
    await makeVolume("erased", a);
    await client.deleteNode(a);
    expect(await client.viewResources()).toEqual([]);
    expect(await client.listResourceDefinitions()).toMatchObject([{ name: "erased" }]);
  });

  test("an evicted node cannot be deleted, and comes back with its replica when it is restored", async () => {
    await register(a);
    await makeVolume("evicted", a);
    await whileDead(a, () => raw("PUT", `/nodes/${a}/evict`));
    expect(await client.deleteNode(a)).toMatchObject([{ severity: "warning", code: Code.evicted }]);
    expect(await client.getNode(a)).toMatchObject({ connection_status: "OFFLINE", flags: ["DELETE", "EVICTED"] });
    await client.restoreNode(a);
    await statusIs(a, "ONLINE");
    await layout("evicted").toEqual({ [a]: "UpToDate" });
  });

  test("only an offline node can be lost, and its replicas are not replaced", async () => {
    await register(a, b, c);
    await makeVolume("lost", a, b);
    expect((await failureOf(client.loseNode(a))).has(Code.stillConnected)).toBe(true);
    await whileDead(a, async () => {
      await layout("lost").toEqual({ [a]: "unknown", [b]: "UpToDate", [c]: "tie-breaker" });
      await client.loseNode(a);
    });
    await layout("lost").toEqual({ [b]: "UpToDate", [c]: "tie-breaker" });
    expect(await client.loseNode(a)).toMatchObject([{ code: Code.nothingToDelete }]);
    expect((await failureOf(client.restoreNode(a))).has(Code.nodeNotFound)).toBe(true);
  });
}
