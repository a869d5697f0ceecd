// The planner, the controller's calls and the real client, on the simulated LINSTOR in this process and on virtual time.
import { onTestFinished } from "vitest";
import { hostsOf, ownersOf, policyOf } from "../../src/decide/repair/facts.ts";
import { planRepairs } from "../../src/decide/repair/plan.ts";
import { placedVolumes } from "../../src/decide/repair/volumes.ts";
import { LinstorClient } from "../../src/linstor/client.ts";
import { Transport } from "../../src/linstor/transport.ts";
import { applyPlan } from "../../src/operator/controllers/repair/apply.ts";
import { ROUTES } from "../../src/sandbox/simulator/api.ts";
import { NO_WAITS } from "../../src/sandbox/simulator/links.ts";
import { Machine } from "../../src/sandbox/simulator/machine.ts";
import { dispatch } from "../../src/sandbox/simulator/router.ts";
import { Volumes } from "../../src/sandbox/simulator/volumes.ts";
import { World } from "../../src/sandbox/simulator/world.ts";

export const MINUTE = 60_000;
export const GIB = 2 ** 20;
export const MAJORITY = { "DrbdOptions/Resource/quorum": "majority" };
export const ZONE = "Aux/topology/zone";

export const persistent = (name, { annotations, attributes } = {}) => ({
  metadata: { name, annotations },
  spec: {
    claimRef: { namespace: "shop", name },
    storageClassName: "c",
    csi: { driver: "linstor.csi.linbit.com", volumeHandle: name, volumeAttributes: attributes },
  },
});

/** Gives a function that makes a world with these nodes, each with a pool of 100 GiB unless it is in `bare`. */
export function useWorlds() {
  let send;
  const original = Transport.prototype.send;
  Transport.prototype.send = (request) => send(request);
  onTestFinished(() => void Object.assign(Transport.prototype, { send: original }));
  const client = new LinstorClient({ urls: "http://127.0.0.1:1" });

  return async (names: string[], { zones = {}, bare = [], repair = {}, fixed = false } = {}) => {
    const world = new World(NO_WAITS, { now: () => 0, date: () => new Date(0), after: () => () => {} });
    const state = { now: 0, writes: [], writesLeft: Infinity, drained: new Set(), hung: new Set(), downAt: new Map() };
    send = async ({ method, path, body }) => {
      if (method !== "GET" && state.writesLeft-- <= 0) throw new Error("killed");
      if (method !== "GET") state.writes.push(`${method} ${path}`);
      return dispatch(ROUTES, world, { method, path, contentType: undefined, text: JSON.stringify(body) });
    };
    const listening = (name) => ({ addresses: [`127.0.1.${names.indexOf(name) + 1}`] });
    const machines = Object.fromEntries(
      names.map((hostname) => [
        hostname,
        new Machine({
          hostname,
          ...listening(hostname),
          disks: { volumeGroups: [{ name: "vg", thinPools: ["thin"] }] },
        }),
      ]),
    );
    for (const name of names) {
      world.links.add(machines[name]);
      const net_interfaces = [
        {
          name: "default",
          address: listening(name).addresses[0],
          satellite_port: 3366,
          satellite_encryption_type: "PLAIN",
        },
      ];
      await client.createNode({ name: "new", net_interfaces, props: zones[name] ? { [ZONE]: zones[name] } : {} });
      // LINSTOR takes no name of one letter, but those make a layout easy to read.
      const node = world.node("new");
      world.nodes.delete("new");
      world.nodes.add(Object.assign(node, { name }));
      const pool = {
        storage_pool_name: "data",
        provider_kind: "LVM_THIN",
        props: { "StorDriver/StorPoolName": "vg/thin" },
      };
      if (!bare.includes(name)) await client.createPool(name, pool);
    }
    const volumes = new Volumes(world);
    const cluster = { metadata: { name: "c", annotations: {} }, spec: { repair }, status: {} };
    const [claims, classes] = [new Map(), []];

    // Most of a pass is spent on LINSTOR's answers, so with `fixed` those that cannot change are read once.
    const readRules = async () => ({
      linstorNodes: await client.listNodes(),
      pools: await client.viewPools(),
      resourceGroups: await client.listResourceGroups(),
      linstorProperties: await client.controllerProperties(),
    });
    let rules;
    let last = [];
    async function plan() {
      rules = (fixed && rules) || (await readRules());
      const { pools } = rules;
      const linstorNodes = rules.linstorNodes.map((one) => ({
        ...one,
        connection_status: world.node(one.name).status,
      }));
      const hosts = hostsOf({ cluster, linstorNodes, pools, drained: state.drained, hung: state.hung }, (node) =>
        state.downAt.get(node),
      );
      const pvs = [...claims.keys()].map((name) => persistent(name, state));
      const owners = ownersOf(pvs, [...claims.values()], classes);
      const placed = placedVolumes({
        ...rules,
        resources: (await client.viewResources()).map((one) =>
          state.hung.has(one.node_name) ? { ...one, volumes: [], late: true } : one,
        ),
        definitions: await client.listResourceDefinitions(),
      });
      return planRepairs({ now: state.now, policy: policyOf(cluster), hosts, owners, volumes: placed });
    }
    const commands = [];
    const runOn = (node) => async (argv) => {
      commands.push(`${node}: ${argv[1]} ${argv.at(-1)}`);
      return { code: 0, stdout: "", stderr: "" };
    };
    /** Whether there was anything to do. */
    async function pass() {
      last = await plan();
      const due = last.filter(({ step, record }) => step || record);
      for (const one of due) await applyPlan(client, one, { isAttached: async () => false, runOn }, {});
      return due.length > 0;
    }
    return {
      ...{ world, client, volumes, cluster, classes, machines, state, plan, pass, commands },
      add(name, replicas, more = {}) {
        volumes.add({ name, replicas, pool: "data", ...more });
        claims.set(name, { metadata: { name, namespace: "shop", annotations: {} }, spec: { volumeName: name } });
      },
      ask(name, annotations) {
        claims.get(name).metadata.annotations = Object.fromEntries(
          Object.entries(annotations).map(([key, value]) => [`zea.piraeus.io/${key}`, value]),
        );
      },
      die(node) {
        state.downAt.set(node, state.now);
        machines[node].die();
      },
      revive(node) {
        state.downAt.delete(node);
        machines[node].start(listening(node));
        world.links.dial(world.node(node));
        world.settle();
      },
      /** Runs passes until one has nothing to do, and gives the reasons of the volumes that still wait. */
      async settle(minutes = 0) {
        state.now += minutes * MINUTE;
        for (let passes = 0; await pass(); passes++)
          if (passes > 40) throw new Error(`no end: ${state.writes.slice(-8).join("\n")}`);
        return last.map(({ wait, lack }) => wait?.reason ?? lack);
      },
      /** Such as `a b (c)`: the disks, and then the diskless replicas, but for deleted ones. */
      layout(name) {
        const all = world.definitions.get(name).replicas.filter(({ flags }) => !flags.has("DELETE"));
        const on = (diskless) =>
          all.filter(({ flags }) => flags.has("DISKLESS") === diskless).map(({ node }) => node.name);
        return [...on(false), ...on(true).map((node) => `(${node})`)].join(" ");
      },
    };
  };
}
