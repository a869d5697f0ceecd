/** Follows the chain from the subject, and reads only what is on it. All nodes are read only while one is sought. */

import { homeOf, isLocalDriver, LOCAL_DRIVERS, type LocalDriver, localNames } from "../../api/local-names.ts";
import type { Source } from "../../cluster/connection.ts";
import { retryView } from "../../cluster/linstor/replicas.ts";
import { type KnownVolumes, StateReader } from "../../cluster/reader.ts";
import { lookUp, type ObjectOf } from "../../cluster/state.ts";
import { volumeIndex } from "../../cluster/volumes.ts";
import { attachmentName, bindingOf } from "../../decide/failover/objects.ts";
import { claimsOf, isReady } from "../../decide/pods.ts";
import { compareText } from "../../kube/model/object.ts";
import { kinds, type Resource } from "../../kube/resources.ts";
import type { CallOptions, LinstorClient } from "../../linstor/client.ts";
import { COMPONENT, CSI_DRIVER, LABEL, topolvmLeases } from "../../render/names.ts";
import { readCopies } from "../protection.ts";
import { copiesByClaim } from "../team/copies.ts";
import { readPublished } from "../team/published.ts";
import * as model from "./facts.ts";
import { type Claim, factsOf, hasMounted, pvOf, type Subject, type SubjectState } from "./facts.ts";
import { reportOn } from "./local-volumes.ts";
import { onlyCopiesOn } from "./node.ts";
import { notFound } from "./not-found.ts";
import { taintedFor } from "./scheduling.ts";

const PARTS = { Pod: "pods", PersistentVolumeClaim: "claims", Node: "nodes" } as const;
const CONTROLLERS = [COMPONENT.controller, COMPONENT.csiController, COMPONENT.nfsServer, model.LOCAL_CONTROLLER];
const AGENTS = [COMPONENT.csiNode, COMPONENT.haController, model.LOCAL_NODE];

/** `state` is the reader's own, and grows with each read. */
type Context = {
  source: Source;
  reader: StateReader;
  state: SubjectState;
  call: CallOptions;
  known: KnownVolumes | undefined;
};

const ofDriver = (driver: LocalDriver) => (resource: Resource<unknown>) => resource.apiVersion === `${driver}/v1`;

/**
 * Throws if the subject does not exist or cannot be read. `timeoutMs` is for each request to LINSTOR. With `known`,
 * LINSTOR is not asked.
 */
export async function gather(
  source: Source,
  subject: Subject,
  timeoutMs = 15_000,
  known?: KnownVolumes,
): Promise<SubjectState> {
  const reader = new StateReader(source, { tolerant: true });
  const state = Object.assign(reader.state, { subject });
  const context = { source, reader, state, call: { timeoutMs }, known };
  const found = await source.client.get<object>(kinds[subject.kind], subject);
  reader.add(PARTS[subject.kind], found ? [found] : [], [subject.name]);
  if (subject.kind === "Node") await aroundNode(context);
  else if (found) await aroundClaims(context, await readClaims(context));
  // A deleted Node may have left its volumes behind.
  const exists = found || factsOf(state).storageNode(subject.name).linstorNode || state.logicalVolumes?.length;
  if (!exists) throw await notFound(reader, subject);
  state.unseen.sort((a, b) => compareText(a.part, b.part));
  return state;
}

/** Reads the claims, and the pods, classes, volumes and data sources that go with them. */
async function readClaims({ source, reader, state }: Context): Promise<Claim[]> {
  const { namespace } = state.subject;
  const facts = factsOf(state);
  await reader.get("claims", model.claimNames(facts), { namespace });
  const claims = state.claims ?? [];
  if (claims.length === 0) return [];
  const sources = claims.flatMap(({ spec }) => (spec?.volumeName ? [] : (spec?.dataSource ?? [])));
  const named = (wanted: string): string[] => sources.flatMap(({ kind, name }) => (kind === wanted ? name : []));
  const names = new Set(claims.map(({ metadata }) => metadata.name));
  const usesOne = (pod: ObjectOf<"pods">): boolean => claimsOf(pod).some((name) => names.has(name));
  await Promise.all([
    !(facts.pod && hasMounted(facts.pod)) && reader.list("pods", { namespace, keep: usesOne }),
    reader.list("storageClasses"),
    reader.get(
      "pvs",
      claims.flatMap(({ spec }) => spec?.volumeName ?? []),
    ),
    reader.get("snapshots", named("VolumeSnapshot"), { namespace }),
    reader.get("claims", named("PersistentVolumeClaim"), { namespace }),
  ]);
  if (state.unseen.some(({ part, cause }) => part === kinds.PersistentVolume.plural && cause === "forbidden"))
    [state.published, state.copiesOf] = await Promise.all([
      readPublished(source.client, claims, state.unseen),
      readCopies(source, namespace).then(copiesByClaim),
    ]);
  return claims;
}

async function aroundClaims(context: Context, claims: Claim[]): Promise<void> {
  const { reader, state } = context;
  const { pod } = factsOf(state);
  const node = pod?.spec?.nodeName;
  const pvs = state.pvs ?? [];
  // A claim that only waits for its first consumer needs nothing yet.
  const unbound = claims.filter((claim) => !claim.spec?.volumeName && (pod || !model.awaitsConsumer(state, claim)));
  const placing = new Set(unbound.map((claim) => model.classOf(state, claim)?.provisioner));
  const bound = claims.filter(({ spec }) => spec?.volumeName);
  const drivers = new Set([...placing, ...bound.map((claim) => pvOf(state, claim)?.spec?.csi?.driver)]);
  const local = [...drivers].filter(isLocalDriver);
  const replicated = pvs.flatMap((pv) => bindingOf(pv).volume ?? []);
  const resources = replicated.map(({ resource }) => resource);
  const others = placing.has(CSI_DRIVER) ? undefined : node ? [node] : [];

  await Promise.all([
    drivers.has(CSI_DRIVER) && readLinstor(context, resources, others),
    (placing.size > 0 || (pod && !node)) && reader.list("nodes"),
    placing.has(CSI_DRIVER) && reader.list("satellites"),
    (drivers.has(CSI_DRIVER) || local.length > 0) && readComponents(reader, node),
    ...local.map((driver) => readLocal(reader, claims, driver, placing.has(driver))),
  ]);

  const users = [
    ...new Set([...(pod ? [pod] : []), ...claims.flatMap((one) => model.usersOf(state, one.metadata.name))]),
  ];
  const places = [...users.flatMap(({ spec }) => spec?.nodeName ?? []), ...factsOf(state).layout.keys()];
  const isStarting = pod && !hasMounted(pod);
  // An attachment's name follows from its volume and node. Without LINSTOR the nodes are unknown, so all are listed.
  if (replicated.length > 0 && !state.resources && isStarting)
    await reader.list("attachments", {
      keep: ({ spec }) => !!lookUp(state, "pvs", spec.source.persistentVolumeName ?? ""),
    });
  else
    await reader.get(
      "attachments",
      replicated.flatMap((volume) => places.map((place) => attachmentName(volume, place))),
    );

  const involved = [...places, ...(state.attachments ?? []).map(({ spec }) => spec.nodeName)];
  const waiting = users.filter((one) => isStarting || !isReady(one)).slice(0, 10);
  const { namespace } = state.subject;
  await Promise.all([
    reader.get("nodes", [...involved, ...pvs.flatMap((pv) => homeOf(pv) ?? [])]),
    drivers.has(CSI_DRIVER) && reader.get("satellites", involved),
    node && drivers.size > 0 && reader.get("csiNodes", [node]),
    pod && !node && readTaintedFor(reader),
    ...[...waiting, ...claims].map(({ metadata }) =>
      reader.list("events", { namespace, fieldSelector: `involvedObject.uid=${metadata.uid}` }),
    ),
  ]);
}

async function aroundNode(context: Context): Promise<void> {
  const { reader, state } = context;
  const { name } = state.subject;
  const node = lookUp(state, "nodes", name);
  // A node process withdraws its report when it stops. The kubelet's label stays.
  const hasServed = (driver: LocalDriver): boolean =>
    node?.metadata.labels?.[localNames(driver).topology] !== undefined;
  const drivers = LOCAL_DRIVERS.filter(
    (driver) => !node || reportOn(factsOf(state), driver, name) || hasServed(driver),
  );
  await Promise.all([
    readLinstor(context, undefined, [name]),
    readComponents(reader, name),
    reader.get("csiNodes", [name]),
    readTaintedFor(reader),
    ...drivers.map((driver) =>
      reader.list("logicalVolumes", { only: ofDriver(driver), node: name, keep: ({ spec }) => spec.nodeName === name }),
    ),
  ]);
  const peers = [name, ...(state.linstorNodes ?? []).map((one) => one.name.toLowerCase())];
  const onlyCopies = onlyCopiesOn(factsOf(state), name).flatMap((one) =>
    one.kind === "local snapshot" ? [] : one.name,
  );
  await Promise.all([reader.get("nodes", peers), reader.get("satellites", peers), reader.get("pvs", onlyCopies)]);
}

/** Without `names`, it reads the volumes on the subject, which is then a node. */
async function readLinstor(
  { source, reader, state, call, known }: Context,
  names: string[] | undefined,
  others: string[] | undefined,
): Promise<void> {
  const node = state.subject.name;
  await reader.list("clusters");
  if (known) {
    const own = known.resources?.filter(({ node_name }) => node_name.toLowerCase() === node) ?? [];
    return reader.volumesFrom(known, names ?? own.map(({ name }) => name), others);
  }
  const namesOnNode = async (client: LinstorClient): Promise<string[]> =>
    (await client.getNode(node, call))
      ? (await retryView(() => client.viewResources({ ...call, nodes: [node] }))).map(({ name }) => name)
      : [];
  const read = async (client: LinstorClient): Promise<void> =>
    reader.volumes(client, call, names ?? (await namesOnNode(client)), others);
  await source.linstor(read).catch((error: unknown) => {
    const isNotInstalled = state.clusters?.length === 0 && state.subject.kind === "Node";
    if (!isNotInstalled) reader.note("linstor", "replicas and pools", error);
  });
}

/** Zea's controllers, and its pods on the node in question. */
function readComponents(reader: StateReader, node: string | undefined): Promise<unknown> {
  const { namespace } = reader.state;
  const among = (names: string[]) => ({ namespace, labelSelector: `${LABEL.component} in (${names.join(",")})` });
  const agents = node ? [{ ...among(AGENTS), fieldSelector: `spec.nodeName=${node}` }] : [];
  return reader.list("ownPods", among(CONTROLLERS), ...agents);
}

async function readLocal(reader: StateReader, claims: Claim[], driver: LocalDriver, placing: boolean): Promise<void> {
  const only = ofDriver(driver);
  const names = reader.state.pvs?.flatMap(({ metadata, spec }) => (spec?.csi?.driver === driver ? metadata.name : []));
  await (placing ? reader.list("logicalVolumes", { only }) : reader.get("logicalVolumes", names ?? [], { only }));
  // The LogicalVolume of a volume that has been moved has another name.
  const backingOf = volumeIndex(reader.state);
  for (const pv of placing ? [] : (reader.state.pvs ?? [])) {
    if (pv.spec?.csi?.driver === driver && homeOf(pv) && !backingOf(pv).logicalVolume)
      await reader.list("logicalVolumes", { only, fieldSelector: `spec.nodeName=${homeOf(pv)}` });
  }
  const leases = [model.LOCAL_CONTROLLER, ...topolvmLeases(driver)].map((name) => ({
    fieldSelector: `metadata.name=${name}`,
  }));
  if (placing || claims.some(model.isGrowing)) await reader.list("leases", ...leases);
}

function readTaintedFor(reader: StateReader): Promise<void> {
  return reader.get("pvs", reader.state.nodes?.flatMap(taintedFor) ?? []);
}
