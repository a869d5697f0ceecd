import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { MAJORITY, useWorlds } from "./repair-world.ts";

/** What the planner goes by, with each node named as in `names`. */
function outline({ resources, definitions: [{ props }] }, names = {}) {
  const named = (node) => names[node] ?? node;
  const replicas = resources.map(({ node_name, flags = [], state, volumes, layer_object }) => {
    const links = Object.entries(layer_object.drbd.connections ?? {});
    const peers = links.flatMap(([peer, { connected }]) => (connected ? named(peer) : [])).sort();
    const disk = volumes[0].state?.disk_state.replace(/^SyncTarget.*/, "Inconsistent");
    return [named(node_name), { flags: flags.toSorted(), inUse: state?.in_use, disk, peers }];
  });
  return [Object.fromEntries(replicas), props["Aux/zea.piraeus.io/replicas/v1"], props.BalanceResourcesEnabled];
}

test.each([
  ["repairing", "abc"],
  ["repaired", "abcd"],
])("a simulated repair comes to the state that the real bed had when %s", async (moment, nodes) => {
  const it = await useWorlds()([...nodes], { bare: ["d"] });
  it.add("v1", ["a", "b"], { tieBreaker: "c", inUse: "a", props: MAJORITY });
  if (moment === "repairing") it.volumes.holdResyncs();
  it.die("b");
  await it.settle(10);
  const [resources, definitions] = [await it.client.viewResources(), await it.client.listResourceDefinitions()];
  const real = JSON.parse(readFileSync(new URL(`../fixtures/bed/${moment}.json`, import.meta.url), "utf8"));
  expect(outline({ resources, definitions })).toEqual(
    outline(real, { "node-2": "a", "node-3": "b", "node-1": "c", "node-4": "d" }),
  );
});

test("a disk that somebody removed unseen has its node connect anew, once, and no other diskless replica does", async () => {
  const it = await useWorlds()([..."abc"]);
  for (const name of ["v1", "v2"]) it.add(name, ["a", "b"], { tieBreaker: "c", inUse: "a", props: MAJORITY });
  await it.client.addDisk("v1", "c", "data");
  await it.client.removeDisk("v1", "c");
  const flagsIn = (resources) => resources.map(({ layer_object }) => layer_object.drbd.flags?.toSorted() ?? []);
  const real = JSON.parse(readFileSync(new URL("../fixtures/bed/disk-removed.json", import.meta.url), "utf8"));
  expect(flagsIn(await it.client.viewResources({ resources: ["v1"] })).sort()).toEqual(flagsIn(real.resources).sort());
  for (const _ of [1, 2]) await it.settle();
  const anew = (id) => ["disconnect", "connect", "wait-connect-connection"].map((verb) => `c: ${verb} ${id}`);
  expect(it.commands).toEqual([...anew(0), ...anew(1)]);
});
