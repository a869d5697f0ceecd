import { expect, test } from "vitest";
import { reconnectStuck } from "../../src/operator/controllers/usage/setup.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { simulatorWithPools } from "../linstor/fixtures.ts";

async function cluster(ours = ["node-1", "node-2"]) {
  const machines = [1, 2].map((n) => ({ hostname: `node-${n}`, addresses: [`127.1.0.${n}`] }));
  const { linstor, client } = await simulatorWithPools(machines, "pool1");
  linstor.volumes.add({ name: "db", replicas: ["node-1", "node-2"] });
  let now = 0;
  const context = {
    store: new Map(),
    caches: { satellites: { get: (name) => ours.includes(name) } },
    linstor: { client, node: (name) => ({ node: { connection_status: linstor.world.node(name).status } }) },
    clock: { now: () => now },
    log: createLogger("silent"),
  };
  return {
    linstor,
    client,
    deafen: () => Object.assign(linstor.world.node("node-1"), { unheard: true }),
    /** The nodes that are reconnected by a count of the volumes, this many seconds after the last. */
    async after(seconds, edit = (resources) => resources) {
      now += seconds * 1000;
      const before = linstor.writes.length;
      await reconnectStuck(context, edit(await client.viewResources()));
      return linstor.writes.slice(before).map(({ path }) => path.match(/nodes\/(.*)\/reconnect/)[1]);
    },
  };
}

test("an online satellite that says nothing of its replicas is reconnected, and is heard again", async () => {
  const { client, deafen, after } = await cluster();
  expect([await after(60), await after(60)]).toEqual([[], []]);
  deafen();
  expect([await after(60), await after(10), await after(50)]).toEqual([[], [], ["node-1"]]);
  expect((await client.viewResources()).map(({ state }) => state)).toEqual([{ in_use: false }, { in_use: false }]);
});

test("one that is slow to make a replica gets longer", async () => {
  const { deafen, after } = await cluster();
  const unmade = (resources) => {
    for (const { layer_object } of resources) layer_object.drbd = { ...layer_object.drbd, flags: undefined };
    return resources;
  };
  deafen();
  expect([await after(60, unmade), await after(300, unmade), await after(300, unmade)]).toEqual([[], [], ["node-1"]]);
});

test("that is tried once for each silence", async () => {
  const { deafen, after } = await cluster();
  const minutes = async (count) => {
    const reconnected = [];
    for (let minute = 0; minute < count; minute++) reconnected.push(...(deafen() && (await after(60))));
    return reconnected;
  };
  expect(await minutes(10)).toEqual(["node-1"]);
  deafen().unheard = false;
  await after(60);
  expect(await minutes(2)).toEqual(["node-1"]);
});

test("a satellite that is offline, or not this cluster's, is left alone", async () => {
  const { linstor, deafen, after } = await cluster(["node-2"]);
  deafen();
  linstor.machine("node-2").kill();
  expect([await after(60), await after(60)]).toEqual([[], []]);
});

test.each([
  ["StandAlone", ["node-2"]],
  ["Connecting", []],
])("with a connection that stays %s, the satellites that are reconnected are %j", async (message, expected) => {
  const { after } = await cluster();
  const apart = (resources) => {
    const { connections } = resources.find(({ node_name }) => node_name === "node-2").layer_object.drbd;
    expect(connections["node-1"]).toEqual({ connected: true, message: "Connected" });
    connections["node-1"] = { connected: false, message };
    return resources;
  };
  const reconnected = [];
  for (let minute = 0; minute < 5; minute++) reconnected.push(...(await after(60, apart)));
  expect(reconnected).toEqual(expected);
});
