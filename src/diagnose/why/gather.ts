/** Follows the chain from the subject, and reads only what is on it. All nodes are read only while one is sought. */

import { homeOf, isLocalDriver, LOCAL_DRIVERS, type LocalDriver, localNames } from "../../api/local-names.ts";
import type { LogicalVolume } from "../../api/logical-volume.ts";
import { oldestCluster } from "../../cluster/active-cluster.ts";
import type { Source } from "../../cluster/connection.ts";
import { CLUSTERS, logicalVolumesOf, SATELLITES } from "../../cluster/kinds.ts";
import { retryView } from "../../cluster/linstor/replicas.ts";
import { type LinstorVolumes, readVolumes } from "../../cluster/linstor/volumes.ts";
import { Reader } from "../../cluster/reader.ts";
import { attachmentName, bindingOf } from "../../decide/failover/objects.ts";
import { claimsOf, hasFinished, isReady } from "../../decide/pods.ts";
import { compareText, type Named } from "../../kube/model/object.ts";
import type { Event } from "../../kube/model/types.generated.ts";
import { kinds, namespaced } from "../../kube/resources.ts";
import type { CallOptions, LinstorClient } from "../../linstor/client.ts";
import { COMPONENT, CSI_DRIVER, LABEL, topolvmLeases } from "../../render/names.ts";
import * as model from "./facts.ts";
import { driverOf, type Facts, hasMounted, present, type Subject } from "./facts.ts";
import { reportOn } from "./local-volumes.ts";
import { onlyCopiesOn } from "./node.ts";
import { notFound } from "./not-found.ts";
import { taintedFor } from "./scheduling.ts";

const SNAPSHOTS = namespaced<model.Source>("snapshot.storage.k8s.io/v1", "VolumeSnapshot");
const CONTROLLERS = [COMPONENT.controller, COMPONENT.csiController, COMPONENT.nfsServer, model.LOCAL_CONTROLLER];
const AGENTS = [COMPONENT.csiNode, COMPONENT.haController, model.LOCAL_NODE];

/** Throws if the subject does not exist or cannot be read. `timeoutMs` is for each request to LINSTOR. */
export async function gather(source: Source, subject: Subject, timeoutMs = 15_000): Promise<Facts> {
  const reader = new Reader(source);
  const facts: Facts = { ...model.emptyFacts(subject, source.namespace, Date.now()), unseen: reader.unseen };
  const found = await source.client.get<object>(kinds[subject.kind], subject);
  if (subject.kind === "Node") {
    facts.nodes.set(subject.name, found ?? null);
    await aroundNode(reader, facts, { timeoutMs });
  } else if (found) {
    if (subject.kind === "Pod") facts.pod = found;
    else facts.claims.set(subject.name, found);
    await aroundClaims(reader, facts, { timeoutMs });
  }
  // A deleted Node may have left its volumes behind.
  const remains = facts.linstor?.nodes.has(subject.name) || facts.logicalVolumes.length > 0;
  if (!found && !remains) throw await notFound(reader, subject);
  reader.unseen.sort((a, b) => compareText(a.part, b.part));
  return facts;
}

async function readClaims(reader: Reader, facts: Facts): Promise<void> {
  const { kind, name, namespace } = facts.subject;
  if (facts.pod) await reader.fill(facts.claims, kinds.PersistentVolumeClaim, claimsOf(facts.pod), namespace);
  const claims = present(facts.claims);
  if (claims.length === 0) return;
  const pods = facts.pod && hasMounted(facts.pod) ? [facts.pod] : await reader.list(kinds.Pod, { namespace });
  facts.users = pods?.filter((pod) => !hasFinished(pod) && claimsOf(pod).some((claim) => facts.claims.has(claim)));
  if (kind !== "Pod")
    facts.pod = facts.users?.find((pod) => !hasMounted(pod) && claimsOf(pod).includes(name)) ?? facts.users?.[0];

  async function readSource({ metadata, spec }: model.Claim): Promise<void> {
    const from = spec?.volumeName ? undefined : spec?.dataSource;
    const resource = [SNAPSHOTS, kinds.PersistentVolumeClaim].find((one) => one.kind === from?.kind);
    const object =
      from && resource && (await reader.get<model.Source>(resource as typeof SNAPSHOTS, from.name, namespace));
    if (object !== undefined) facts.sources.set(metadata.name, object);
  }
  [facts.classes] = await Promise.all([
    reader.list(kinds.StorageClass),
    reader.fill(
      facts.persistents,
      kinds.PersistentVolume,
      claims.map(({ spec }) => spec?.volumeName ?? ""),
    ),
    ...claims.map(readSource),
  ]);
}

async function aroundClaims(reader: Reader, facts: Facts, call: CallOptions): Promise<void> {
  await readClaims(reader, facts);
  const { pod, users = [] } = facts;
  const claims = present(facts.claims);
  const node = pod?.spec?.nodeName;
  // A claim that only waits for its first consumer needs nothing yet.
  const unbound = claims.filter((claim) => !claim.spec?.volumeName && (pod || !model.awaitsConsumer(facts, claim)));
  const needed = claims.filter((claim) => claim.spec?.volumeName || unbound.includes(claim));
  const drivers = new Set(needed.map((claim) => driverOf(facts, claim)));
  const placing = new Set(unbound.map((claim) => driverOf(facts, claim)));
  const replicated = present(facts.persistents).flatMap((one) => bindingOf(one).volume ?? []);
  const local = [...drivers].filter(isLocalDriver);

  await Promise.all([
    drivers.has(CSI_DRIVER) &&
      readLinstor(reader, facts, (client) => {
        const resources = replicated.map(({ resource }) => resource);
        return readVolumes(
          client,
          reader.unseen,
          call,
          resources,
          placing.has(CSI_DRIVER) ? undefined : node ? [node] : [],
        );
      }),
    (placing.size > 0 || (pod && !node)) && readEveryNode(reader, facts),
    placing.has(CSI_DRIVER) &&
      reader.list(SATELLITES).then((all) => {
        for (const one of all ?? []) facts.satellites.set(one.metadata.name, one);
      }),
    (drivers.has(CSI_DRIVER) || local.length > 0) && readComponents(reader, facts, node),
    ...local.map((driver) => readLocal(reader, facts, driver, placing.has(driver))),
  ]);

  const places = [...users.map(({ spec }) => spec?.nodeName ?? ""), node ?? ""];
  const holders = facts.linstor?.resources.map(({ node_name }) => node_name.toLowerCase()) ?? [];
  await readAttachments(reader, facts, [...places, ...holders]);
  const involved = [...places, ...holders, ...facts.attachments.map(({ spec }) => spec.nodeName)];
  const homes = present(facts.persistents).flatMap((one) => homeOf(one) ?? []);
  const registered = facts.everyNode ? [...(facts.linstor?.nodes.keys() ?? [])] : [];
  const waiting = [...(pod ? [pod] : []), ...users].filter((one) => !isReady(one) || (pod && !hasMounted(pod)));
  await Promise.all([
    reader.fill(facts.nodes, kinds.Node, [...involved, ...homes, ...registered]),
    drivers.has(CSI_DRIVER) && reader.fill(facts.satellites, SATELLITES, involved),
    node && drivers.size > 0 && readDrivers(reader, facts, node),
    readWarnings(reader, facts, [...waiting.slice(0, 10), ...claims]),
    pod && !node && readTaintedFor(reader, facts),
  ]);
}

async function aroundNode(reader: Reader, facts: Facts, call: CallOptions): Promise<void> {
  const { name } = facts.subject;
  const node = facts.nodes.get(name);
  await Promise.all([
    readLinstor(reader, facts, async (client) => {
      const known = await client.getNode(name, call);
      const own = known ? await retryView(() => client.viewResources({ ...call, nodes: [name] })) : [];
      return readVolumes(
        client,
        reader.unseen,
        call,
        own.map((one) => one.name),
        [name],
      );
    }),
    readComponents(reader, facts, name),
    readDrivers(reader, facts, name),
    readTaintedFor(reader, facts),
    ...LOCAL_DRIVERS.filter((driver) => !node || reportOn(facts, driver, name) || hasServed(node, driver)).map(
      async (driver) => {
        const all = await reader.list(logicalVolumesOf(driver), { fieldSelector: `spec.nodeName=${name}` });
        facts.logicalVolumes.push(...(all ?? []));
      },
    ),
  ]);
  const peers = [name, ...(facts.linstor?.nodes.keys() ?? [])];
  const onlyCopies = onlyCopiesOn(facts, name).flatMap((one) => (one.kind === "local snapshot" ? [] : [one.name]));
  await Promise.all([
    reader.fill(facts.nodes, kinds.Node, peers),
    reader.fill(facts.satellites, SATELLITES, peers),
    reader.fill(facts.persistents, kinds.PersistentVolume, onlyCopies),
  ]);
}

/** A node process withdraws its report when it stops. The kubelet's label stays. */
function hasServed({ metadata }: model.Node, driver: LocalDriver): boolean {
  return metadata.labels?.[localNames(driver).topology] !== undefined;
}

async function readLinstor(
  reader: Reader,
  facts: Facts,
  ask: (client: LinstorClient) => Promise<LinstorVolumes>,
): Promise<void> {
  const clusters = await reader.list(CLUSTERS);
  facts.cluster = clusters && (oldestCluster(clusters) ?? null);
  facts.linstor = await reader.source.linstor(ask).catch((error: unknown) => {
    const isNotInstalled = facts.cluster === null && facts.subject.kind === "Node";
    return isNotInstalled ? undefined : reader.note("linstor", "replicas and pools", error);
  });
}

async function readEveryNode(reader: Reader, facts: Facts): Promise<void> {
  const nodes = await reader.list(kinds.Node);
  for (const node of nodes ?? []) facts.nodes.set(node.metadata.name, node);
  facts.everyNode = nodes !== undefined;
}

async function readComponents(reader: Reader, facts: Facts, node: string | undefined): Promise<void> {
  const { namespace } = facts;
  const among = (components: string[]): string => `${LABEL.component} in (${components.join(",")})`;
  const [controllers, agents] = await Promise.all([
    reader.list(kinds.Pod, { namespace, labelSelector: among(CONTROLLERS) }),
    node
      ? reader.list(kinds.Pod, { namespace, labelSelector: among(AGENTS), fieldSelector: `spec.nodeName=${node}` })
      : [],
  ]);
  facts.components = controllers && agents && [...controllers, ...agents];
}

async function readDrivers(reader: Reader, facts: Facts, node: string): Promise<void> {
  const found = await reader.get(kinds.CSINode, node);
  if (found !== undefined) facts.drivers.set(node, found?.spec.drivers?.map(({ name }) => name) ?? []);
}

async function readLocal(reader: Reader, facts: Facts, driver: LocalDriver, placing: boolean): Promise<void> {
  const names = present(facts.persistents).flatMap(({ metadata, spec }) =>
    spec?.csi?.driver === driver ? metadata.name : [],
  );
  const named: model.Found<LogicalVolume> = new Map();
  if (!placing) await reader.fill(named, logicalVolumesOf(driver), names);
  const volumes = placing ? await reader.list(logicalVolumesOf(driver)) : present(named);
  facts.logicalVolumes = [...facts.logicalVolumes, ...(volumes ?? [])];
  if (!placing && !present(facts.claims).some(model.isGrowing)) return;
  const leases = await Promise.all(
    [model.LOCAL_CONTROLLER, ...topolvmLeases(driver)].map((name) =>
      reader.list(kinds.Lease, { fieldSelector: `metadata.name=${name}` }),
    ),
  );
  if (!leases.includes(undefined)) facts.leases = leases.flatMap((some) => some ?? []);
}

/** An attachment's name follows from its volume and node. Without LINSTOR the nodes are unknown, so all are listed. */
async function readAttachments(reader: Reader, facts: Facts, nodes: string[]): Promise<void> {
  const volumes = present(facts.persistents).flatMap((one) => bindingOf(one).volume ?? []);
  if (volumes.length === 0) return;
  if (!facts.linstor && facts.pod && !hasMounted(facts.pod)) {
    const all = (await reader.list(kinds.VolumeAttachment)) ?? [];
    facts.attachments = all.filter(({ spec }) => facts.persistents.has(spec.source.persistentVolumeName ?? ""));
    return;
  }
  const found: model.Found<model.Attachment> = new Map();
  const names = volumes.flatMap((volume) => nodes.filter(Boolean).map((node) => attachmentName(volume, node)));
  await reader.fill(found, kinds.VolumeAttachment, names);
  facts.attachments = present(found);
}

async function readWarnings(reader: Reader, facts: Facts, objects: Named[]): Promise<void> {
  const timeOf = (one: Event): string => one.series?.lastObservedTime ?? one.lastTimestamp ?? one.eventTime ?? "";
  const read = async (uid: string | undefined): Promise<void> => {
    const scope = { namespace: facts.subject.namespace, fieldSelector: `involvedObject.uid=${uid}` };
    const events = await reader.list(namespaced<Event>("v1", "Event"), scope);
    if (events && uid)
      facts.warnings.set(
        uid,
        events.sort((a, b) => compareText(timeOf(b), timeOf(a))),
      );
  };
  await Promise.all([...new Set(objects.map(({ metadata }) => metadata.uid))].map(read));
}

function readTaintedFor(reader: Reader, facts: Facts): Promise<void> {
  const names = present(facts.nodes).flatMap((node) => [...taintedFor(node).values()]);
  return reader.fill(facts.persistents, kinds.PersistentVolume, names);
}
