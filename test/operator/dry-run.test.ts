import { expect, test } from "vitest";
import { recorded } from "../../src/decide/properties.ts";
import { connectedPods } from "../../src/operator/controllers/registration/results.ts";
import { describeLinstor } from "../../src/operator/dry-run/linstor.ts";
import { StaticView } from "../../src/operator/dry-run/static-view.ts";

const KEY = "DrbdOptions/Net/protocol";

test.each([
  ["node-a", "node-b"],
  ["node-a", "Node-B"],
  ["NODE-B", "node-a"],
])("a plan shows the present value of a connection that LINSTOR has between %s and %s", async (node_a, node_b) => {
  const view = new StaticView({
    linstorVersion: { version: "1.31.0" },
    linstorNodes: [node_a, node_b].map((name) => ({ name, net_interfaces: [] })),
    pools: [],
    linstorConnections: [{ node_a, node_b, props: recorded({ [KEY]: "C" }) }],
  });
  const nodes = new Map(["node-a", "node-b"].map((name) => [name, { metadata: { name } }]));
  const connection = {
    apiVersion: "piraeus.io/v1",
    kind: "LinstorNodeConnection",
    metadata: { name: "all" },
    spec: { properties: [{ name: KEY, value: "A" }] },
  };
  const caches = {
    cluster: () => undefined,
    nodes,
    satellites: { list: () => [...nodes.values()], get: () => undefined },
    connections: { list: () => [connection] },
  };
  const context = { caches, linstor: view, store: new Map() };
  for (const name of nodes.keys()) connectedPods(context).set(name, "pod");

  const { linstor } = await describeLinstor(context, view, undefined, new Set());
  expect(linstor).toMatchObject([{ kind: "connection", properties: [{ key: KEY, before: "C", after: "A" }] }]);
});
