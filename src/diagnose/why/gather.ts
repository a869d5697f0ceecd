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
import { reportOn } from "./local-volumes.ts";
import { onlyCopiesOn } from "./node.ts";
import { notFound } from "./not-found.ts";
import * as scenes from "./scene.ts";
import { driverOf, hasMounted, present, type Scene, type Subject } from "./scene.ts";
import { taintedFor } from "./scheduling.ts";

const SNAPSHOTS = namespaced<scenes.Source>("snapshot.storage.k8s.io/v1", "VolumeSnapshot");
const CONTROLLERS = [COMPONENT.controller, COMPONENT.csiController, COMPONENT.nfsServer, scenes.LOCAL_CONTROLLER];
const AGENTS = [COMPONENT.csiNode, COMPONENT.haController, scenes.LOCAL_NODE];

/** Throws if the subject does not exist or cannot be read. `timeoutMs` is for each request to LINSTOR. */
export async function gather(source: Source, subject: Subject, timeoutMs = 15_000): Promise<Scene> {
  const reader = new Reader(source);
  const scene: Scene = { ...scenes.emptyScene(subject, source.namespace, Date.now()), unseen: reader.unseen };
  const found = await source.client.get<object>(kinds[subject.kind], subject);
  if (subject.kind === "Node") {
    scene.nodes.set(subject.name, found ?? null);
    await aroundNode(reader, scene, { timeoutMs });
  } else if (found) {
    if (subject.kind === "Pod") scene.pod = found;
    else scene.claims.set(subject.name, found);
    await aroundClaims(reader, scene, { timeoutMs });
  }
  // A deleted Node may have left its volumes behind.
  const remains = scene.linstor?.nodes.has(subject.name) || scene.logicalVolumes.length > 0;
  if (!found && !remains) throw await notFound(reader, subject);
  reader.unseen.sort((a, b) => compareText(a.part, b.part));
  return scene;
}

async function readClaims(reader: Reader, scene: Scene): Promise<void> {
  const { kind, name, namespace } = scene.subject;
  if (scene.pod) await reader.fill(scene.claims, kinds.PersistentVolumeClaim, claimsOf(scene.pod), namespace);
  const claims = present(scene.claims);
  if (claims.length === 0) return;
  const pods = scene.pod && hasMounted(scene.pod) ? [scene.pod] : await reader.list(kinds.Pod, { namespace });
  scene.users = pods?.filter((pod) => !hasFinished(pod) && claimsOf(pod).some((claim) => scene.claims.has(claim)));
  if (kind !== "Pod")
    scene.pod = scene.users?.find((pod) => !hasMounted(pod) && claimsOf(pod).includes(name)) ?? scene.users?.[0];

  async function readSource({ metadata, spec }: scenes.Claim): Promise<void> {
    const from = spec?.volumeName ? undefined : spec?.dataSource;
    const resource = [SNAPSHOTS, kinds.PersistentVolumeClaim].find((one) => one.kind === from?.kind);
    const object =
      from && resource && (await reader.get<scenes.Source>(resource as typeof SNAPSHOTS, from.name, namespace));
    if (object !== undefined) scene.sources.set(metadata.name, object);
  }
  [scene.classes] = await Promise.all([
    reader.list(kinds.StorageClass),
    reader.fill(
      scene.persistents,
      kinds.PersistentVolume,
      claims.map(({ spec }) => spec?.volumeName ?? ""),
    ),
    ...claims.map(readSource),
  ]);
}

async function aroundClaims(reader: Reader, scene: Scene, call: CallOptions): Promise<void> {
  await readClaims(reader, scene);
  const { pod, users = [] } = scene;
  const claims = present(scene.claims);
  const node = pod?.spec?.nodeName;
  // A claim that only waits for its first consumer needs nothing yet.
  const unbound = claims.filter((claim) => !claim.spec?.volumeName && (pod || !scenes.awaitsConsumer(scene, claim)));
  const needed = claims.filter((claim) => claim.spec?.volumeName || unbound.includes(claim));
  const drivers = new Set(needed.map((claim) => driverOf(scene, claim)));
  const placing = new Set(unbound.map((claim) => driverOf(scene, claim)));
  const replicated = present(scene.persistents).flatMap((one) => bindingOf(one).volume ?? []);
  const local = [...drivers].filter(isLocalDriver);

  await Promise.all([
    drivers.has(CSI_DRIVER) &&
      readLinstor(reader, scene, (client) => {
        const resources = replicated.map(({ resource }) => resource);
        return readVolumes(
          client,
          reader.unseen,
          call,
          resources,
          placing.has(CSI_DRIVER) ? undefined : node ? [node] : [],
        );
      }),
    (placing.size > 0 || (pod && !node)) && readEveryNode(reader, scene),
    placing.has(CSI_DRIVER) &&
      reader.list(SATELLITES).then((all) => {
        for (const one of all ?? []) scene.satellites.set(one.metadata.name, one);
      }),
    (drivers.has(CSI_DRIVER) || local.length > 0) && readComponents(reader, scene, node),
    ...local.map((driver) => readLocal(reader, scene, driver, placing.has(driver))),
  ]);

  const places = [...users.map(({ spec }) => spec?.nodeName ?? ""), node ?? ""];
  const holders = scene.linstor?.resources.map(({ node_name }) => node_name.toLowerCase()) ?? [];
  await readAttachments(reader, scene, [...places, ...holders]);
  const involved = [...places, ...holders, ...scene.attachments.map(({ spec }) => spec.nodeName)];
  const homes = present(scene.persistents).flatMap((one) => homeOf(one) ?? []);
  const registered = scene.everyNode ? [...(scene.linstor?.nodes.keys() ?? [])] : [];
  const waiting = [...(pod ? [pod] : []), ...users].filter((one) => !isReady(one) || (pod && !hasMounted(pod)));
  await Promise.all([
    reader.fill(scene.nodes, kinds.Node, [...involved, ...homes, ...registered]),
    drivers.has(CSI_DRIVER) && reader.fill(scene.satellites, SATELLITES, involved),
    node && drivers.size > 0 && readDrivers(reader, scene, node),
    readWarnings(reader, scene, [...waiting.slice(0, 10), ...claims]),
    pod && !node && readTaintedFor(reader, scene),
  ]);
}

async function aroundNode(reader: Reader, scene: Scene, call: CallOptions): Promise<void> {
  const { name } = scene.subject;
  const node = scene.nodes.get(name);
  await Promise.all([
    readLinstor(reader, scene, async (client) => {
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
    readComponents(reader, scene, name),
    readDrivers(reader, scene, name),
    readTaintedFor(reader, scene),
    ...LOCAL_DRIVERS.filter((driver) => !node || reportOn(scene, driver, name) || hasServed(node, driver)).map(
      async (driver) => {
        const all = await reader.list(logicalVolumesOf(driver), { fieldSelector: `spec.nodeName=${name}` });
        scene.logicalVolumes.push(...(all ?? []));
      },
    ),
  ]);
  const peers = [name, ...(scene.linstor?.nodes.keys() ?? [])];
  const onlyCopies = onlyCopiesOn(scene, name).flatMap((one) => (one.kind === "local snapshot" ? [] : [one.name]));
  await Promise.all([
    reader.fill(scene.nodes, kinds.Node, peers),
    reader.fill(scene.satellites, SATELLITES, peers),
    reader.fill(scene.persistents, kinds.PersistentVolume, onlyCopies),
  ]);
}

/** A node process withdraws its report when it stops. The kubelet's label stays. */
function hasServed({ metadata }: scenes.Node, driver: LocalDriver): boolean {
  return metadata.labels?.[localNames(driver).topology] !== undefined;
}

async function readLinstor(
  reader: Reader,
  scene: Scene,
  ask: (client: LinstorClient) => Promise<LinstorVolumes>,
): Promise<void> {
  const clusters = await reader.list(CLUSTERS);
  scene.cluster = clusters && (oldestCluster(clusters) ?? null);
  scene.linstor = await reader.source.linstor(ask).catch((error: unknown) => {
    const isNotInstalled = scene.cluster === null && scene.subject.kind === "Node";
    return isNotInstalled ? undefined : reader.note("linstor", "replicas and pools", error);
  });
}

async function readEveryNode(reader: Reader, scene: Scene): Promise<void> {
  const nodes = await reader.list(kinds.Node);
  for (const node of nodes ?? []) scene.nodes.set(node.metadata.name, node);
  scene.everyNode = nodes !== undefined;
}

async function readComponents(reader: Reader, scene: Scene, node: string | undefined): Promise<void> {
  const { namespace } = scene;
  const among = (components: string[]): string => `${LABEL.component} in (${components.join(",")})`;
  const [controllers, agents] = await Promise.all([
    reader.list(kinds.Pod, { namespace, labelSelector: among(CONTROLLERS) }),
    node
      ? reader.list(kinds.Pod, { namespace, labelSelector: among(AGENTS), fieldSelector: `spec.nodeName=${node}` })
      : [],
  ]);
  scene.components = controllers && agents && [...controllers, ...agents];
}

async function readDrivers(reader: Reader, scene: Scene, node: string): Promise<void> {
  const found = await reader.get(kinds.CSINode, node);
  if (found !== undefined) scene.drivers.set(node, found?.spec.drivers?.map(({ name }) => name) ?? []);
}

async function readLocal(reader: Reader, scene: Scene, driver: LocalDriver, placing: boolean): Promise<void> {
  const names = present(scene.persistents).flatMap(({ metadata, spec }) =>
    spec?.csi?.driver === driver ? metadata.name : [],
  );
  const named: scenes.Found<LogicalVolume> = new Map();
  if (!placing) await reader.fill(named, logicalVolumesOf(driver), names);
  const volumes = placing ? await reader.list(logicalVolumesOf(driver)) : present(named);
  scene.logicalVolumes = [...scene.logicalVolumes, ...(volumes ?? [])];
  if (!placing && !present(scene.claims).some(scenes.isGrowing)) return;
  const leases = await Promise.all(
    [scenes.LOCAL_CONTROLLER, ...topolvmLeases(driver)].map((name) =>
      reader.list(kinds.Lease, { fieldSelector: `metadata.name=${name}` }),
    ),
  );
  if (!leases.includes(undefined)) scene.leases = leases.flatMap((some) => some ?? []);
}

/** Their names follow from volume and node. Only without LINSTOR, which knows the nodes, must all be searched. */
async function readAttachments(reader: Reader, scene: Scene, nodes: string[]): Promise<void> {
  const volumes = present(scene.persistents).flatMap((one) => bindingOf(one).volume ?? []);
  if (volumes.length === 0) return;
  if (!scene.linstor && scene.pod && !hasMounted(scene.pod)) {
    const all = (await reader.list(kinds.VolumeAttachment)) ?? [];
    scene.attachments = all.filter(({ spec }) => scene.persistents.has(spec.source.persistentVolumeName ?? ""));
    return;
  }
  const found: scenes.Found<scenes.Attachment> = new Map();
  const names = volumes.flatMap((volume) => nodes.filter(Boolean).map((node) => attachmentName(volume, node)));
  await reader.fill(found, kinds.VolumeAttachment, names);
  scene.attachments = present(found);
}

async function readWarnings(reader: Reader, scene: Scene, objects: Named[]): Promise<void> {
  const timeOf = (one: Event): string => one.series?.lastObservedTime ?? one.lastTimestamp ?? one.eventTime ?? "";
  const read = async (uid: string | undefined): Promise<void> => {
    const scope = { namespace: scene.subject.namespace, fieldSelector: `involvedObject.uid=${uid}` };
    const events = await reader.list(namespaced<Event>("v1", "Event"), scope);
    if (events && uid)
      scene.warnings.set(
        uid,
        events.sort((a, b) => compareText(timeOf(b), timeOf(a))),
      );
  };
  await Promise.all([...new Set(objects.map(({ metadata }) => metadata.uid))].map(read));
}

function readTaintedFor(reader: Reader, scene: Scene): Promise<void> {
  const names = present(scene.nodes).flatMap((node) => [...taintedFor(node).values()]);
  return reader.fill(scene.persistents, kinds.PersistentVolume, names);
}
