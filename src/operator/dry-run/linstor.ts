/** What the operator would write to LINSTOR for the objects on a stage, and which devices it would format. */

import { isError } from "../../api/problem.ts";
import { resolveProperties } from "../../api/properties.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import type { Format, LinstorChange, PropertyEdit, Snag } from "../../decide/forecast.ts";
import { byPair, planConnections } from "../../decide/nodes/connections.ts";
import { declaredInterfaces } from "../../decide/nodes/networks.ts";
import { interfaceRecord, interfaceSteps } from "../../decide/nodes/registration.ts";
import { isReady } from "../../decide/pods.ts";
import { pathsToProbe, planGrowth, readRecords } from "../../decide/pools/growth.ts";
import {
  describeBackend,
  hasCapacity,
  type PoolStep,
  poolProperties,
  poolSteps,
  type WantedPool,
  wantedPools,
} from "../../decide/pools/pools.ts";
import { controllerProperties, type PropertyDifference, propertyDifference } from "../../decide/properties.ts";
import { getField } from "../../kube/model/fields.ts";
import type { Node, Pod } from "../../kube/model/types.generated.ts";
import type { Stored } from "../../kube/resources.ts";
import { sameName } from "../../linstor/model/address.ts";
import type { LinstorPool, Properties } from "../../linstor/model/objects.ts";
import { discardedByController, POOL_BACKEND } from "../../linstor/model/properties.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { some } from "../../runtime/model/words.ts";
import { peersOf } from "../controllers/connections/plan.ts";
import { keptInterfaces } from "../controllers/registration/interfaces.ts";
import { survey } from "../controllers/registration/pools/backends.ts";
import { backendExists, judgeNewBackend, type Run } from "../controllers/registration/pools/devices.ts";
import { scanOf, wouldLoseRedundancy } from "../controllers/registration/pools/growth.ts";
import { interfacesOf } from "../controllers/registration/register.ts";
import { satelliteResults } from "../controllers/satellite/results.ts";
import type { Context } from "../manager/context.ts";
import type { NodeState } from "../manager/linstor/view.ts";
import { problemsOf } from "../manager/objects.ts";
import type { StillView } from "./linstor-snapshot.ts";

export type Work = { linstor: LinstorChange[]; formats: Format[]; problems: Snag[] };

export type Probing = {
  /** Runs programs that only read, in a satellite's pod. */
  in(pod: Stored<Pod>): Run;
  failed(node: string, error: unknown): void;
};

const PARALLEL = 16;

/** The operator's own records are left out. */
function editsOf(difference: PropertyDifference | undefined, stored: Properties): PropertyEdit[] {
  const { override_props = {}, delete_props = [] } = difference ?? {};
  return [...Object.keys(override_props), ...delete_props]
    .filter((key) => !key.startsWith("Aux/piraeus.io/") && key !== POOL_BACKEND)
    .sort()
    .map((key) => ({ key, before: getField(stored, key), after: getField(override_props, key) }));
}

function updated(change: Omit<LinstorChange, "action">, properties: PropertyEdit[]): LinstorChange[] {
  return properties.length > 0 ? [{ action: "update", ...change, properties }] : [];
}

/** A new pod makes the operator look for absent devices again, so `restarting` names the nodes that get one. */
export async function workInLinstor(
  context: Context,
  view: StillView,
  probing: Probing,
  restarting: ReadonlySet<string>,
): Promise<Work> {
  const { caches } = context;
  const cluster = caches.cluster();
  const found = await mapAtOnce(caches.satellites.list(), PARALLEL, async (satellite) => {
    const { name } = satellite.metadata;
    const node = satelliteResults(context).get(name)?.valid ? caches.nodes.get(name) : undefined;
    if (!node || satellite.spec?.clusterRef.name !== cluster?.metadata.name) return undefined;
    return new NodeWork(context, view, probing, satellite, node).run(restarting.has(name));
  });
  const works = found.filter((work) => work !== undefined);
  return {
    linstor: [...ofController(context, view), ...works.flatMap((one) => one.linstor), ...ofPairs(context, view, works)],
    formats: works.flatMap((one) => one.formats),
    problems: works.flatMap((one) => one.problems),
  };
}

function ofController({ caches }: Context, { reach, state: { properties } }: StillView): LinstorChange[] {
  const cluster = caches.cluster();
  if (!cluster || reach.is !== "up" || !properties || problemsOf(cluster).some(isError)) return [];
  const listed = cluster.spec?.properties?.filter(({ name }) => !discardedByController(name));
  const difference = propertyDifference(controllerProperties(listed, reach.version), properties);
  return updated({ kind: "controller" }, editsOf(difference, properties));
}

function ofPairs(context: Context, view: StillView, works: Work[]): LinstorChange[] {
  const { reach } = view;
  const { connections } = view.state;
  const resources = context.caches.connections.list();
  if (reach.is !== "up" || !connections || resources.flatMap(problemsOf).some(isError)) return [];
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

class NodeWork {
  readonly #work: Work = { linstor: [], formats: [], problems: [] };
  readonly #context: Context;
  readonly #view: StillView;
  readonly #probing: Probing;
  readonly #satellite: Stored<LinstorSatellite>;
  readonly #node: Stored<Node>;
  readonly #name: string;
  readonly #pod: Stored<Pod> | undefined;

  constructor(
    context: Context,
    view: StillView,
    probing: Probing,
    satellite: Stored<LinstorSatellite>,
    node: Stored<Node>,
  ) {
    this.#context = context;
    this.#view = view;
    this.#probing = probing;
    this.#satellite = satellite;
    this.#node = node;
    this.#name = node.metadata.name;
    this.#pod = context.caches.satellitePods(satellite).find(isReady);
  }

  async run(restarts: boolean): Promise<Work> {
    const wanted = wantedPools(this.#satellite.spec?.storagePools, this.#node);
    if (this.#view.reach.is !== "up") {
      for (const pool of wanted) this.#format(pool, pool.devices, false);
      return this.#work;
    }
    const state = this.#view.node(this.#name);
    await this.#register(state);
    const steps = (): PoolStep[] => poolSteps(wanted, state?.pools ?? []);
    // Decided anew after the removals, which may free a backend.
    for (const step of steps()) if (step.act === "unregister") this.#unregister(step.pool);
    for (const step of steps()) {
      if (step.act === "refuse") this.#refuse(step.wanted.name, step.why);
      else if (step.act === "register") await this.#create(step.wanted);
      else if (step.act === "maintain") await this.#maintain(step.wanted, step.pool, restarts);
    }
    return this.#work;
  }

  async #register(state: NodeState | undefined): Promise<void> {
    const [node, pod, { spec }] = [this.#name, this.#pod, this.#satellite];
    const { linstor, problems } = this.#work;
    const wanted = resolveProperties(spec?.properties, this.#node);
    const stored = state?.node.props ?? {};
    const difference = propertyDifference({ ...wanted, ...interfaceRecord(undefined, state?.node) }, stored);
    const properties = editsOf(difference, stored);
    if (state) linstor.push(...updated({ kind: "node", node }, properties));
    else linstor.push({ action: "create", kind: "node", node, properties });

    const listed = spec?.networkInterfaces ?? [];
    const own = interfacesOf({ satellite: this.#satellite, pod, podIsCurrent: true, valid: true });
    const declared = pod && declaredInterfaces(listed, this.#node, pod, false);
    if (state && own && declared) {
      const interfaces = [...own, ...declared.found];
      const kept = await keptInterfaces(this.#context, state, interfaces, declared);
      for (const step of interfaceSteps(interfaces, state.node, kept.names)) {
        const action = step.act === "modify" ? "update" : step.act;
        const which =
          step.act === "delete" ? { name: step.name } : { name: step.wanted.name, detail: step.wanted.address };
        linstor.push({ action, kind: "interface", node, ...which });
      }
      const lasting = declared.waiting
        .map(({ finding }) => finding)
        .filter(({ reason }) => reason !== "RestartPending");
      for (const { message } of [...lasting, ...kept.problems]) problems.push({ severity: "error", node, message });
    }
    // These get their addresses with the next pod.
    const later = declared?.waiting.filter(({ finding }) => finding.reason === "RestartPending") ?? listed;
    for (const { name } of later) {
      if (!state?.node.net_interfaces.some((one) => sameName(one.name, name)))
        linstor.push({ action: "create", kind: "interface", node, name });
    }
  }

  #unregister(pool: LinstorPool): void {
    const name = pool.storage_pool_name;
    const { resources } = this.#view.state;
    const held = (resources ?? []).filter(
      ({ node_name, volumes }) =>
        sameName(node_name, this.#name) && volumes.some((one) => sameName(one.storage_pool_name ?? "", name)),
    );
    if (held.length > 0) {
      const volumes = some(held.map((one) => one.name).sort(), ", ", 3);
      this.#refuse(name, `it is no longer configured, but stays for as long as it holds ${volumes}`);
      return;
    }
    const detail = resources ? "its backend and its disks stay" : "once it is empty; its backend and its disks stay";
    this.#work.linstor.push({ action: "delete", kind: "pool", node: this.#name, name, detail });
    this.#view.dropPool(this.#name, pool);
  }

  async #create(wanted: WantedPool): Promise<void> {
    const verdict = wanted.provider.startsWith("FILE")
      ? "exists"
      : await this.#probe(async (run) =>
          (await backendExists(run, wanted)) ? "exists" : judgeNewBackend(run, wanted),
        );
    if (verdict === undefined) this.#format(wanted, wanted.devices, false);
    else if (verdict !== "exists" && verdict.act === "refuse") return this.#refuse(wanted.name, verdict.why);
    else if (verdict !== "exists") this.#format(wanted, verdict.devices, true);
    const properties = editsOf(propertyDifference(wanted.properties, {}), {});
    const detail = describeBackend(wanted);
    this.#work.linstor.push({
      action: "create",
      kind: "pool",
      node: this.#name,
      name: wanted.name,
      detail,
      properties,
    });
  }

  async #maintain(wanted: WantedPool, pool: LinstorPool, restarts: boolean): Promise<void> {
    const state = this.#view.node(this.#name);
    // An offline satellite's pools have no capacity either, and are set up when it is back.
    if (!hasCapacity(pool) && state?.node.connection_status === "ONLINE") return;
    const interfaces = [...(state?.node.net_interfaces ?? []), ...(this.#satellite.spec?.networkInterfaces ?? [])];
    const { difference, missing } = poolProperties(wanted, pool, interfaces);
    const subject = { kind: "pool", node: this.#name, name: wanted.name } as const;
    this.#work.linstor.push(...updated(subject, editsOf(difference, pool.props)));
    if (missing) this.#refuse(wanted.name, `the node has no interface ${missing}; declare it in networkInterfaces`);

    const records = readRecords(pool.props);
    const scan = this.#pod && !restarts ? scanOf(this.#node, this.#pod) : "next pod";
    const paths = pathsToProbe(wanted, records, scan);
    if (paths.length === 0) return;
    const found = await this.#probe((run) => survey(run, wanted, paths));
    if (!found) {
      const open = paths.filter((path) => wanted.devices.includes(path) && records.get(path)?.state !== "member");
      return this.#format(wanted, records.size > 0 || wanted.addToExistingPool ? open : [], false);
    }
    const { additions, refusal } = planGrowth(wanted, records, found.devices, scan);
    const blank = additions.flatMap(({ path, next }) => (next === "initialise" ? [path] : []));
    if (found.redundancy && blank.length > 0)
      return this.#refuse(wanted.name, wouldLoseRedundancy(found.redundancy, blank).message);
    this.#format(wanted, blank, true);
    if (blank.length > 0) this.#work.linstor.push({ action: "update", ...subject, detail: `grows by ${some(blank)}` });
    if (refusal) this.#refuse(wanted.name, refusal.message);
  }

  /** Undefined if the node cannot be looked at. */
  async #probe<T>(look: (run: Run) => Promise<T>): Promise<T | undefined> {
    try {
      return this.#pod && (await look(this.#probing.in(this.#pod)));
    } catch (error) {
      this.#probing.failed(this.#name, error);
      return undefined;
    }
  }

  #format({ name: pool }: WantedPool, devices: string[], probed: boolean): void {
    this.#work.formats.push(...devices.map((device) => ({ node: this.#name, device, pool, probed })));
  }

  #refuse(pool: string, why: string): void {
    this.#work.problems.push({ severity: "error", node: this.#name, message: `pool ${pool}: ${why}` });
  }
}
