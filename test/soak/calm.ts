/** Where every round has to end: in the state that was wished for, and then in silence. */
import { deepStrictEqual } from "node:assert";
import { readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { bytesOf } from "../../src/api/logical-volume.ts";
import { clusterScoped, kinds, namespaced } from "../../src/kube/resources.ts";
import { logicalVolumes } from "../../src/local/protocol.ts";
import { fileOf, markerOf } from "./safety.ts";
import { CLAIM_STEP, CLASS_GIB, LOCAL_NODES, PROTOCOL, SOLE_COPY, SOLE_COPY_NODE, ZONE } from "./specs.ts";

const byName = (names, describe) => Object.fromEntries([...names].map((name) => [name, describe(name)]));
const ours = (props) => Object.fromEntries([...props].filter(([key]) => key.startsWith("Aux/soak-")));
const namesOf = (objects) => objects.map(({ metadata }) => metadata.name).sort();

function checkLinstor({ cluster, wishes }) {
  const { world, volumes, version } = cluster.linstor;
  const nodes = [...wishes.nodes.keys()];
  const describeNode = (name) => {
    const { status, flags, props, pools } = world.node(name);
    return {
      status,
      flags: [...flags],
      takesReplicas: !props.has("AutoplaceTarget"),
      properties: ours(props),
      zone: props.get(`Aux/topology/${ZONE}`),
      pools: pools
        .all()
        .flatMap((pool) => (pool.provider === "DISKLESS" ? [] : [[pool.name, pool.capacity?.totalKib > 0]])),
    };
  };
  const describeVolume = (name) => {
    const states = Object.values(volumes.describe(name));
    const disks = states.filter((state) => state === "UpToDate").length;
    const unwell = states.filter((state) => !["UpToDate", "TieBreaker", "Diskless"].includes(state));
    // A move that a restart of LINSTOR interrupts can leave one more.
    return { disks: Math.min(disks, wishes.volumes.get(name)), unwell };
  };
  deepStrictEqual(
    {
      version,
      properties: ours(world.props),
      nodes: byName(
        world.nodes.all().map(({ name }) => name),
        describeNode,
      ),
      protocols: [...world.connections.values()].map(({ props }) => props.get(PROTOCOL)),
      volumes: byName(wishes.volumes.keys(), describeVolume),
      soleCopy: world.definitions.get(SOLE_COPY) ? volumes.describe(SOLE_COPY)[SOLE_COPY_NODE] : "UpToDate",
    },
    {
      version: `1.35.${wishes.patchRelease}`,
      properties: wishes.controllerProperties,
      nodes: byName(nodes, (name) => ({
        status: "ONLINE",
        flags: [],
        takesReplicas: true,
        properties: wishes.nodeProperties,
        zone: wishes.nodes.get(name),
        pools: ["data", ...(wishes.sparePool ? ["spare"] : [])].map((pool) => [pool, true]),
      })),
      protocols: Array((nodes.length * (nodes.length - 1)) / 2).fill(wishes.protocol),
      volumes: byName(wishes.volumes.keys(), (name) => ({ disks: wishes.volumes.get(name), unwell: [] })),
      soleCopy: "UpToDate",
    },
  );
}

async function checkObjects({ cluster, wishes }) {
  const { client, namespace, pods } = cluster;
  const nodes = [...wishes.nodes.keys()].sort();
  const { metadata, status } = await cluster.read("LinstorCluster", "linstorcluster");
  const { status: ready, observedGeneration, message } = status.conditions.find(({ type }) => type === "Ready");
  if (ready !== "True" || observedGeneration !== metadata.generation) throw new Error(`not Ready: ${message}`);

  const satellites = await client.list(clusterScoped("piraeus.io/v1", "LinstorSatellite"));
  const suffixes = async (kind, prefix) =>
    namesOf(await client.list(kind, { namespace })).flatMap((name) => name.split(prefix).slice(1));
  const satellitePods = (node) =>
    pods.informer
      .list()
      .filter((pod) => pod.spec.nodeName === node && pod.metadata.name.startsWith("linstor-satellite"))
      .map((pod) => [pod.metadata.labels.template, pod.spec.containers[0].image.split(":").at(-1)]);
  deepStrictEqual(
    {
      rollout: status.rollout?.phase ?? "Complete",
      removals: status.removals,
      satellites: satellites
        .map((one) => [one.metadata.name, one.metadata.deletionTimestamp, one.status.removal])
        .sort(),
      daemonSets: await suffixes(kinds.DaemonSet, "linstor-satellite."),
      configMaps: await suffixes(kinds.ConfigMap, "satellite-config."),
      pods: byName(nodes, satellitePods),
      taints: nodes.flatMap((node) => cluster.nodes.informer.get(node).spec.taints ?? []),
    },
    {
      rollout: "Complete",
      removals: undefined,
      satellites: nodes.map((node) => [node, undefined, undefined]).sort(),
      daemonSets: nodes,
      configMaps: nodes,
      pods: byName(nodes, () => [[wishes.template, `v1.35.${wishes.patchRelease}`]]),
      taints: [],
    },
  );
}

/** Gives each claim's volume id. */
async function checkLocal({ cluster: { client, namespace }, wishes, programs }) {
  const claims = await client.list(kinds.PersistentVolumeClaim);
  const volumes = (await client.list(kinds.PersistentVolume)).filter(
    ({ spec }) => spec.csi.driver === programs.names.driver,
  );
  const ids = new Map(volumes.map(({ spec }) => [spec.claimRef.name, spec.csi.volumeHandle]));
  const wished = [...wishes.claims].map(([name, claim]) => ({ name, id: ids.get(name), ...claim }));
  const capacities = await client.list(namespaced("storage.k8s.io/v1", "CSIStorageCapacity"), { namespace });
  const filesOn = (node) =>
    readdirSync(programs.directoryOf(node))
      .filter((name) => name !== "records")
      .map((file) => `${node} ${file} ${statSync(join(programs.directoryOf(node), file)).size}`);
  const freeOn = (node) =>
    wished.reduce((free, one) => free - (one.node === node ? one.steps * CLAIM_STEP : 0), CLASS_GIB * 2 ** 30);
  const sizes = wished.map(({ id, steps }) => `${id} ${steps * CLAIM_STEP}`).sort();
  deepStrictEqual(
    {
      claims: claims.map(({ metadata, status }) => `${metadata.name} ${status.phase}`).sort(),
      volumes: volumes.map(({ spec }) => `${spec.csi.volumeHandle} ${bytesOf(spec.capacity.storage)}`).sort(),
      objects: (await client.list(logicalVolumes(programs.names)))
        .map(({ status }) => `${status?.volumeID} ${bytesOf(status?.currentSize)}`)
        .sort(),
      files: LOCAL_NODES.flatMap(filesOn).sort(),
      free: capacities
        .map(({ nodeTopology, capacity }) => `${Object.values(nodeTopology.matchLabels)} ${bytesOf(capacity)}`)
        .sort(),
    },
    {
      claims: wished.map(({ name }) => `${name} Bound`).sort(),
      volumes: sizes,
      objects: sizes,
      files: wished.map(({ node, id, steps }) => `${node} ${id}.img ${steps * CLAIM_STEP}`).sort(),
      free: LOCAL_NODES.map((node) => `${node} ${freeOn(node)}`),
    },
  );
  return ids;
}

async function checkReady({ programs }) {
  for (const { name, process } of programs.all) {
    const answer = await fetch(`${process.healthUrl}/readyz`);
    const text = await answer.text();
    if (!answer.ok) throw new Error(`${name} is not ready: ${text}`);
  }
}

/** A local volume gets its marker when it is first seen. */
export async function converge(soak) {
  const check = async () => {
    checkLinstor(soak);
    await checkObjects(soak);
    await checkReady(soak);
    return checkLocal(soak);
  };
  const ids = await soak.until("the state that the specs describe", check, { intervalMs: 1_000 });
  for (const [name, claim] of soak.wishes.claims) {
    if (claim.id) continue;
    claim.id = ids.get(name);
    writeFileSync(fileOf(soak, claim), markerOf(name, claim), { flag: "r+" });
  }
}

/** Waits until the operator reads all of LINSTOR `resyncs` times over with no write by any program, Leases aside. */
export async function goQuiet(soak, resyncs) {
  const { cluster, programs, watch } = soak;
  const users = [...new Set(programs.all.map(({ user }) => user))];
  const writes = () =>
    Promise.all(users.map(async (user) => (await cluster.writesBy(user)).filter((one) => one.resource !== "leases")));
  const reads = () => watch.linstorReads("/controller/version");
  await soak.until("the programs to stop writing", async () => {
    const [before, toLinstor, goal] = [await writes(), watch.linstorWrites(), reads() + resyncs];
    await soak.until("the operator to read LINSTOR", () => reads() >= goal);
    const added = (await writes()).flatMap((all, index) => all.slice(before[index].length));
    deepStrictEqual({ added, toLinstor: watch.linstorWrites() - toLinstor }, { added: [], toLinstor: 0 });
    return true;
  });
}
