/**
 * What Zea relies on LINSTOR for. It always runs against the simulator, and also against a real controller if
 * ZEA_TEST_LINSTOR_URL is set; docs/internals/linstor-simulator.md lists the settings.
 */
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { LinstorClient } from "../../src/linstor/client.ts";
import { sameAddress } from "../../src/linstor/model/address.ts";
import { discardedByController, normaliseKey, POOL_BACKEND, sameValue } from "../../src/linstor/model/properties.ts";
import { Code } from "../../src/linstor/model/return-codes.ts";
import { startSimulatedLinstor } from "../../src/sandbox/simulator/server.ts";
import { until } from "../support/until.ts";
import { clientFor, failureOf, interfaceAt, nodeAt } from "./fixtures.ts";
import { rawCall, real } from "./real.ts";

const { ZEA_TEST_LINSTOR_URL, ZEA_TEST_LINSTOR_TLS } = process.env;

/** No satellite listens on this port of loopback. */
const nowhere = (name, address = "127.0.0.1") => ({
  name,
  net_interfaces: [{ ...interfaceAt(address), satellite_port: 9 }],
});

async function simulated() {
  const satellites = [1, 2].map((n) => ({ name: `node-${n}`, address: `127.1.0.${n}` }));
  const machines = satellites.map(({ name, address }) => ({ hostname: name, addresses: [address] }));
  const linstor = await startSimulatedLinstor({ machines, waits: { retryMs: Number.POSITIVE_INFINITY } });
  return { url: linstor.url, satellites, directory: "/var/lib/linstor-pools", close: () => linstor.close() };
}

describe("the simulated LINSTOR", () => contract(simulated));
describe.skipIf(!ZEA_TEST_LINSTOR_URL)("the real LINSTOR at ZEA_TEST_LINSTOR_URL", () => {
  const current = contract(real);

  test.skipIf(!ZEA_TEST_LINSTOR_TLS)("turns away a client without a certificate", async () => {
    const { url, tls } = current();
    const error = await failureOf(clientFor(url, { tls: { ca: tls.ca } }).version());
    expect(error.unanswered).toBe(true);
    expect(error.message).toMatch(/certificate/);
  });
});

function contract(connect) {
  let target;
  let client;
  let one;
  let two;
  let isOurs = false;

  const raw = (...request) => rawCall(target, ...request);
  const statusOf = async (name) => (await client.getNode(name)).connection_status;
  const online = (name) => until(async () => (await statusOf(name)) === "ONLINE");
  async function register({ name, address }, props = undefined) {
    await client.createNode(nodeAt(name, address, props));
    await online(name);
  }
  const filePool = (name, props = {}) => ({
    storage_pool_name: name,
    provider_kind: "FILE_THIN",
    props: { [POOL_BACKEND]: target.directory, ...props },
  });

  beforeAll(async () => {
    target = await connect();
    [one, two] = target.satellites;
    client = new LinstorClient({ urls: target.url, tls: target.tls });
    const { version, git_hash } = await client.version();
    if (git_hash !== "simulated") console.info(`Contract tests against a real LINSTOR ${version}`);
    isOurs = (await client.listNodes()).length + (await client.listResourceDefinitions()).length === 0;
    if (!isOurs) throw new Error("these tests delete every node and volume, so they need an empty controller");
  });
  afterEach(async () => {
    if (!isOurs) return;
    for (const { name } of await client.listNodes()) await raw("DELETE", `/nodes/${name}`);
    for (const { name } of await client.listResourceDefinitions()) await raw("DELETE", `/resource-definitions/${name}`);
  });
  afterAll(async () => {
    client?.close();
    await target?.close();
  });

  test("says its version", async () => {
    expect((await client.version()).version).toMatch(/^1\.\d+\.\d+/);
  });

  test("stores properties so that sameValue and normaliseKey find them again", async () => {
    const wanted = {
      "DrbdOptions/AutoEvictAllowEviction": "No",
      BalanceResourcesEnabled: "YES",
      "DrbdOptions/Net/use-rle": "YES",
      "DrbdOptions/Net/max-buffers": "08000",
      "Aux//zea/contract/": "YES",
      "Aux/zea/empty": "",
      "Aux/zea/text": ' "ü"\n&?=/ ',
    };
    await client.modifyControllerProperties({ override_props: wanted });
    const stored = await client.controllerProperties();
    const pairs = Object.entries(wanted).map(([key, value]) => [key, value, stored[normaliseKey(key)]]);
    expect(pairs.map(([, , kept]) => kept)).toEqual(["false", "true", "yes", "08000", "YES", "", ' "ü"\n&?=/ ']);
    expect(pairs.filter((pair) => !sameValue(...pair))).toEqual([]);

    const keys = Object.keys(wanted).map(normaliseKey);
    await client.modifyControllerProperties({ delete_props: keys });
    expect(Object.keys(await client.controllerProperties()).filter((key) => keys.includes(key))).toEqual([]);
  });

  test("reports success for the deprecated quorum key, and does not store it", async () => {
    const key = "DrbdOptions/auto-quorum";
    const outcome = await client.modifyControllerProperties({ override_props: { [key]: "suspend-io" } });
    expect(outcome.map(({ severity }) => severity)).toEqual(["warning", "success"]);
    expect((await client.controllerProperties())[key]).toBeUndefined();
    expect(discardedByController(key)).toBeDefined();
  });

  test("one bad property undoes the whole change", async () => {
    await client.createNode(nowhere("offline"));
    const change = { override_props: { "Aux/good": "1", Nonsense: "1" } };
    for (const call of [() => client.modifyNode("offline", change), () => client.modifyControllerProperties(change)]) {
      const error = await failureOf(call());
      expect([error.status, error.failure, error.has(Code.invalidProperty)]).toEqual([500, "refused", true]);
      expect(error.message).toContain("Nonsense");
    }
    expect((await client.getNode("offline")).props).not.toHaveProperty(["Aux/good"]);
    expect(await client.controllerProperties()).not.toHaveProperty(["Aux/good"]);
  });

  test("a registered satellite turns ONLINE, under a name that ignores case", async () => {
    expect(await client.getNode(one.name)).toBeUndefined();
    await register(one, { "Aux/topology/zone": "a" });
    expect(await client.getNode(one.name.toUpperCase())).toMatchObject({
      name: one.name,
      type: "SATELLITE",
      flags: [],
      props: { NodeUname: one.name, "Aux/topology/zone": "a" },
      net_interfaces: [{ ...interfaceAt(one.address), is_active: true }],
      storage_providers: expect.arrayContaining(["FILE", "FILE_THIN"]),
    });
    expect((await failureOf(client.createNode(nodeAt(one.name, one.address)))).has(Code.nodeExists)).toBe(true);
  });

  test("an unreachable node is registered with a warning, and takes no pool", async () => {
    const outcome = await client.createNode(nowhere("offline", "::ffff:7f00:1"));
    expect(outcome.at(-1)).toMatchObject({ severity: "warning", code: Code.notConnected });
    const node = await client.getNode("offline");
    expect([node.connection_status, node.net_interfaces[0].address]).toEqual(["OFFLINE", "::FFFF:7F00:1"]);
    expect(sameAddress(node.net_interfaces[0].address, "::ffff:127.0.0.1")).toBe(true);

    expect((await failureOf(client.createPool("offline", filePool("pool1")))).has(Code.providerUnsupported)).toBe(true);
    const [diskless] = await client.listPools("offline");
    expect(diskless.total_capacity).toBeUndefined();
    expect(diskless.reports).toMatchObject([{ severity: "warning", code: Code.notConnected }]);
  });

  test("formatting for an offline satellite succeeds emptily, unless a pool is asked for too", async () => {
    await client.createNode(nowhere("offline"));
    const storage = { provider_kind: "LVM", pool_name: "vg1", device_paths: ["/no/such/device"] };
    expect(await client.createPhysicalStorage("offline", storage)).toEqual([]);
    const withPool = { ...storage, with_storage_pool: { name: "pool1" } };
    expect((await failureOf(client.createPhysicalStorage("offline", withPool))).has(Code.providerUnsupported)).toBe(
      true,
    );
  });

  test("a corrected address takes effect on reconnect", async () => {
    await client.createNode(nowhere(one.name));
    await client.modifyInterface(one.name, interfaceAt(one.address));
    await client.reconnectNode(one.name);
    await online(one.name);
    expect((await client.getNode(one.name)).props.NodeUname).toBe(one.name);
  });

  test("ONLINE may be the wrong machine, which locks the rightful node out until both reconnect", async () => {
    const outcome = await client.createNode(nodeAt(one.name, two.address));
    await online(one.name);
    expect(outcome.map(({ code }) => code)).toContain(Code.nameMismatch);
    expect((await client.getNode(one.name)).props.NodeUname).toBe(two.name);
    await client.createNode(nodeAt(two.name, two.address));
    await until(async () => (await statusOf(two.name)) === "DUPLICATE_UNAME");

    await client.modifyInterface(one.name, interfaceAt(one.address));
    for (const { name } of [one, two]) {
      await client.reconnectNode(name);
      await online(name);
    }
    expect((await client.listNodes()).map(({ name, props }) => name === props.NodeUname)).toEqual([true, true]);
  });

  test("a path needs its interfaces, and a connection is listed only while it has properties", async () => {
    for (const satellite of [one, two]) await register(satellite);
    const path = { [`Paths/fast/${one.name}`]: "data", [`Paths/fast/${two.name}`]: "data" };
    const connect = () => client.modifyNodeConnection(two.name, one.name, { override_props: path });
    expect((await failureOf(connect())).has(Code.invalidProperty)).toBe(true);

    for (const { name, address } of [one, two]) await client.createInterface(name, { name: "data", address });
    await connect();
    const [node_a, node_b] = [one.name, two.name].sort();
    expect(await client.listNodeConnections()).toEqual([{ node_a, node_b, props: path }]);
    await client.modifyNodeConnection(one.name, two.name, { delete_props: Object.keys(path) });
    expect(await client.listNodeConnections()).toEqual([]);

    expect(await client.deleteInterface(one.name, "data")).toMatchObject([{ severity: "success" }]);
    expect(await client.deleteInterface(one.name, "data")).toMatchObject([{ code: Code.nothingToDelete }]);
  });

  test("a pool is created, changed, viewed and deleted", async () => {
    for (const satellite of [one, two]) await register(satellite);
    await client.createPool(one.name, filePool("pool1", { "Aux/old": "1" }));
    expect((await failureOf(client.createPool(one.name, filePool("POOL1")))).has(Code.poolExists)).toBe(true);
    await client.modifyPool(one.name, "pool1", { override_props: { "Aux/new": "2" }, delete_props: ["Aux/old"] });

    const [diskless, pool, ...others] = await client.viewPools({ nodes: [one.name], cached: true });
    expect([diskless.provider_kind, diskless.total_capacity, others]).toEqual(["DISKLESS", 2 ** 63, []]);
    expect(pool).toMatchObject({ props: { [POOL_BACKEND]: target.directory, "Aux/new": "2" }, reports: [] });
    expect(pool.props).not.toHaveProperty(["Aux/old"]);
    expect(pool.total_capacity).toBeGreaterThan(0);
    expect(await client.viewPools()).toHaveLength(3);
    expect((await failureOf(client.viewPools({ nodes: [one.name, "nope"] }))).has(Code.nodeNotFound)).toBe(true);

    await client.deletePool(one.name, "pool1");
    expect(await client.listPools(one.name)).toHaveLength(1);
  });

  test("a volume is seen in the views, and keeps its pool from being deleted", async () => {
    for (const satellite of [one, two]) await register(satellite);
    await client.createPool(two.name, filePool("pool1"));
    await raw("POST", "/resource-definitions", { resource_definition: { name: "contract" } });
    await raw("POST", "/resource-definitions/contract/volume-definitions", { volume_definition: { size_kib: 8192 } });
    const resource = { node_name: two.name, props: { StorPoolName: "pool1" } };
    await raw("POST", "/resource-definitions/contract/resources", [{ resource, layer_list: ["STORAGE"] }]);

    expect(await client.listResourceDefinitions()).toMatchObject([{ volume_definitions: [{ size_kib: 8192 }] }]);
    expect(await client.viewResources({ nodes: [one.name] })).toEqual([]);
    expect(await client.viewResources({ nodes: [two.name] })).toMatchObject([
      { name: "contract", node_name: two.name, volumes: [{ storage_pool_name: "pool1" }] },
    ]);
    expect(await client.viewSnapshots({ nodes: [two.name] })).toEqual([]);
    expect((await failureOf(client.deletePool(two.name, "pool1"))).has(Code.inUse)).toBe(true);
  });

  test("a filter of a thousand long names gets through", async () => {
    await client.createNode(nowhere("offline"));
    const nodes = Array.from({ length: 1_000 }, (_, n) => `ip-10-0-${n}.eu-central-1.compute.internal`);
    expect(await client.listNodes({ nodes: [...nodes, "offline"] })).toMatchObject([{ name: "offline" }]);
  });

  return () => target;
}
