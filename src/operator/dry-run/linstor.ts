/** Describes the plans of the controllers that write to LINSTOR, and which devices they would format. */

import type { Run } from "../../cluster/disks/devices.ts";
import { ANY_SELECTED } from "../../decide/disks/users.ts";
import type { ForecastProblem, Format, LinstorChange, PropertyEdit } from "../../decide/forecast.ts";
import { isOnline } from "../../decide/nodes/availability.ts";
import { byPair, planConnections } from "../../decide/nodes/connections.ts";
import { isReady } from "../../decide/pods.ts";
import { pathsToProbe, readRecords } from "../../decide/pools/growth.ts";
import { describeBackend, hasCapacity, poolSteps, type WantedPool } from "../../decide/pools/pools.ts";
import { type PropertyDifference, propertyDifference } from "../../decide/properties.ts";
import type { KubeClient } from "../../kube/client.ts";
import { getField } from "../../kube/model/fields.ts";
import type { Pod } from "../../kube/model/types.generated.ts";
import type { Stored } from "../../kube/resources.ts";
import { sameName } from "../../linstor/model/address.ts";
import type { Properties } from "../../linstor/model/objects.ts";
import { POOL_BACKEND } from "../../linstor/model/properties.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { some } from "../../runtime/model/words.ts";
import { peersOf, wantedConnections } from "../controllers/connections/plan.ts";
import { planProperties } from "../controllers/properties/plan.ts";
import { keptInterfaces } from "../controllers/registration/interfaces.ts";
import { planNode, type WantedNode, wantedNode } from "../controllers/registration/plan.ts";
import { scanOf } from "../controllers/registration/pools/growth.ts";
import { planNewPool, planPoolGrowth, planPoolProperties } from "../controllers/registration/pools/plan.ts";
import { chooseForGrowth } from "../controllers/registration/pools/selector.ts";
import { satelliteResults } from "../controllers/satellite/results.ts";
import type { Context, Satellite } from "../manager/context.ts";
import type { NodeState } from "../manager/linstor/view.ts";
import { isInvalid } from "../manager/objects.ts";
import type { StaticView } from "./static-view.ts";

export type LinstorChanges = { linstor: LinstorChange[]; formats: Format[]; problems: ForecastProblem[] };

export type Probing = {
  /** Runs programs that only read, in a satellite's pod. */
  in(pod: Stored<Pod>): Run;
  /** The real cluster, for the PersistentVolumes that a disk may be. */
  client: Pick<KubeClient, "list">;
  failed(node: string, error: unknown): void;
};

const PARALLEL = 16;

const unchecked = ({ selector, devices }: WantedPool): string[] => (selector ? [ANY_SELECTED] : devices);

/** The operator's own records are left out. */
function editsOf(difference: PropertyDifference | undefined, stored: Properties): PropertyEdit[] {
  const { override_props = {}, delete_props = [] } = difference ?? {};
  return [...Object.keys(override_props), ...delete_props]
    .filter((key) => !key.startsWith("Aux/piraeus.io/") && key !== POOL_BACKEND)
    .sort()
    .map((key) => ({ key, before: getField(stored, key), after: getField(override_props, key) }));
}

const added = (properties: Properties): PropertyEdit[] => editsOf(propertyDifference(properties, {}), {});

function updated(change: Omit<LinstorChange, "action">, properties: PropertyEdit[]): LinstorChange[] {
  return properties.length > 0 ? [{ action: "update", ...change, properties }] : [];
}

/** A new pod makes the operator look for absent devices again, so `restarting` names the nodes that get one. */
export async function describeLinstor(
  context: Context,
  view: StaticView,
  probing: Probing,
  restarting: ReadonlySet<string>,
): Promise<LinstorChanges> {
  const { caches } = context;
  const cluster = caches.cluster();
  const found = await mapAtOnce(caches.satellites.list(), PARALLEL, async (satellite) => {
    const { name } = satellite.metadata;
    if (!satelliteResults(context).get(name)?.valid || satellite.spec?.clusterRef.name !== cluster?.metadata.name)
      return undefined;
    return ofNode(context, view, probing, satellite, restarting.has(name));
  });
  const works = found.filter((work) => work !== undefined);
  return {
    linstor: [...ofController(context, view), ...works.flatMap((one) => one.linstor), ...ofPairs(context, view, works)],
    formats: works.flatMap((one) => one.formats),
    problems: works.flatMap((one) => one.problems),
  };
}

function ofController({ caches }: Context, { reach, state }: StaticView): LinstorChange[] {
  const [cluster, properties] = [caches.cluster(), state.linstorProperties];
  if (!cluster || reach.is !== "up" || !properties || isInvalid(cluster)) return [];
  const { difference } = planProperties(cluster, reach.version, properties);
  return updated({ kind: "controller" }, editsOf(difference, properties));
}

function ofPairs(context: Context, view: StaticView, works: LinstorChanges[]): LinstorChange[] {
  const { reach } = view;
  const connections = view.state.linstorConnections;
  const { resources, errors } = wantedConnections(context);
  if (reach.is !== "up" || !connections || errors.length > 0) return [];
  const made = new Map<string | undefined, string[]>();
  for (const { action, kind, node, name = "default-ipv4" } of works.flatMap(({ linstor }) => linstor))
    if (action === "create" && kind !== "pool") made.set(node, [...(made.get(node) ?? []), name]);
  const peers = peersOf(context).map((peer) => {
    const satellite = context.caches.satellites.get(peer.name);
    // A satellite that is added again will connect with the interfaces that LINSTOR has kept.
    const returning =
      satellite && context.caches.satellitePods(satellite).length === 0 ? view.node(peer.name) : undefined;
    const interfaces = peer.interfaces ?? returning?.node.net_interfaces.map(({ name }) => name);
    const names = made.get(peer.name);
    return { ...peer, interfaces: names ? [...(interfaces ?? []), ...names] : interfaces };
  });
  const stored = byPair(connections);
  return planConnections(resources, peers, connections).writes.flatMap(({ a, b, difference }) =>
    updated({ kind: "connection", node: a, name: b }, editsOf(difference, stored.get(a)?.get(b) ?? {})),
  );
}

async function ofNode(
  context: Context,
  view: StaticView,
  probing: Probing,
  satellite: Satellite,
  restarts: boolean,
): Promise<LinstorChanges> {
  const node = satellite.metadata.name;
  const pod = context.caches.satellitePods(satellite).find(isReady);
  const wanted = wantedNode(context, { satellite, pod, podIsCurrent: false, valid: true }, true);
  const work: LinstorChanges = { linstor: [], formats: [], problems: [] };
  if (!wanted.pools) return work;
  const format = ({ name: pool }: WantedPool, devices: string[], probed: boolean): void =>
    void work.formats.push(...devices.map((device) => ({ node, device, pool, probed })));
  if (view.reach.is !== "up") {
    for (const pool of wanted.pools) format(pool, unchecked(pool), false);
    return work;
  }
  const known = view.node(node);
  await describeNode(context, satellite, wanted, known, work);

  const refuse = (pool: string, why: string): void =>
    void work.problems.push({ severity: "error", node, message: `pool ${pool}: ${why}` });
  const run: Run = pod ? probing.in(pod) : () => Promise.reject(new Error("the satellite has no ready pod"));
  const unprobed = (error: unknown): undefined => void (pod && probing.failed(node, error));

  const live = context.caches.nodes.get(node) ?? {};
  const scan = pod && !restarts ? scanOf(live, pod) : "next pod";
  const site = { run, client: probing.client, node: live, satellite, props: known?.node.props ?? {}, scan };

  // The steps are planned again after the removals, which may free a backend.
  for (const step of poolSteps(wanted.pools, known?.pools ?? [])) {
    if (step.act !== "unregister") continue;
    const name = step.pool.storage_pool_name;
    const held = view.volumesIn(node, name);
    if (held?.length)
      refuse(name, `it is no longer configured, but stays for as long as it holds ${some(held, ", ", 3)}`);
    else {
      const detail = `${held ? "" : "once it is empty; "}its backend and its disks stay`;
      work.linstor.push({ action: "delete", kind: "pool", node, name, detail });
      view.dropPool(node, step.pool);
    }
  }
  for (const step of poolSteps(wanted.pools, known?.pools ?? [])) {
    if (step.act === "unregister") continue;
    const pool = step.wanted;
    const subject = { kind: "pool", node, name: pool.name } as const;
    if (step.act === "refuse") refuse(pool.name, step.why);
    else if (step.act === "register") {
      const action = await planNewPool(site, pool).catch(unprobed);
      if (action?.act === "refuse") refuse(pool.name, action.why);
      else {
        if (action?.act !== "register") format(pool, action?.devices ?? unchecked(pool), action !== undefined);
        work.linstor.push({
          action: "create",
          ...subject,
          detail: describeBackend(pool),
          properties: added(pool.properties),
        });
      }
      // An offline satellite's pools have no capacity either, and are set up when it is back.
    } else if (hasCapacity(step.pool) || !isOnline(known?.node)) {
      const { props } = step.pool;
      const interfaces = [...(known?.node.net_interfaces ?? []), ...(satellite.spec?.networkInterfaces ?? [])];
      const { difference, problem } = planPoolProperties(satellite, pool, step.pool, interfaces);
      work.linstor.push(...updated(subject, editsOf(difference, props)));
      if (problem) refuse(pool.name, problem.message);

      const growth = await chooseForGrowth(site, pool, props)
        .then(({ devices }) => planPoolGrowth(run, { ...pool, devices }, props, scan))
        .catch(unprobed);
      format(pool, growth?.blank ?? mayBeAdded(pool, props, scan), growth !== undefined);
      if (growth?.blank.length)
        work.linstor.push({ action: "update", ...subject, detail: `grows by ${some(growth.blank)}` });
      if (growth?.refusal) refuse(pool.name, growth.refusal.message);
    }
  }
  return work;
}

async function describeNode(
  context: Context,
  { spec }: Satellite,
  wanted: WantedNode,
  known: NodeState | undefined,
  { linstor, problems }: LinstorChanges,
): Promise<void> {
  const { name: node, interfaces, declared } = wanted;
  const kept = known && interfaces && (await keptInterfaces(context, known, interfaces, declared));
  // The node's own change is shown before those of its interfaces.
  for (const action of planNode(wanted, known?.node, kept?.names).toReversed()) {
    if (action.act === "register")
      linstor.push({ action: "create", kind: "node", node, properties: added(action.properties) });
    else if (action.act === "setProperties")
      linstor.push(...updated({ kind: "node", node }, editsOf(action.difference, known?.node.props ?? {})));
    else {
      for (const step of action.steps) {
        const which =
          step.act === "delete" ? { name: step.name } : { name: step.wanted.name, detail: step.wanted.address };
        linstor.push({ action: step.act === "modify" ? "update" : step.act, kind: "interface", node, ...which });
      }
    }
  }
  // These get their addresses with the next pod.
  const later = declared?.waiting.filter(({ finding }) => finding.reason === "RestartPending");
  for (const { name } of later ?? spec?.networkInterfaces ?? []) {
    if (!known?.node.net_interfaces.some((one) => sameName(one.name, name)))
      linstor.push({ action: "create", kind: "interface", node, name });
  }
  const lasting = declared?.waiting.flatMap((one) => (later?.includes(one) ? [] : [one.finding])) ?? [];
  for (const { message } of kept ? [...lasting, ...kept.problems] : [])
    problems.push({ severity: "error", node, message });
}

/** The devices that a pool could grow by, for a node that cannot be probed. */
function mayBeAdded(pool: WantedPool, props: Properties, scan: string): string[] {
  if (pool.selector) return pool.selector.addNewDisks ? unchecked(pool) : [];
  const records = readRecords(props);
  if (records.size === 0 && !pool.addToExistingPool) return [];
  return pathsToProbe(pool, records, scan).filter(
    (path) => pool.devices.includes(path) && records.get(path)?.state !== "member",
  );
}
