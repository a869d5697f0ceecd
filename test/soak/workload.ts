/**
 * What people do to the cluster. Each action changes `soak.wishes`, and gives false if it does not apply just now.
 * What it leaves to `soak.atEnd` is done when the round's faults are over.
 */
import { isDeepStrictEqual } from "node:util";
import { hasStatus } from "../../src/kube/errors.ts";
import { conditionOf } from "../../src/kube/model/conditions.ts";
import { kinds } from "../../src/kube/resources.ts";
import { label, toLinstor } from "../operator/support.ts";
import { CLAIM_STEP, LOCAL_NODES, objectsFor, SELECTED, SOLE_COPY, SOLE_COPY_NODE, ZONE } from "./specs.ts";

const NODES = { fewest: 3, most: 6 };
const MOST_VOLUMES = 6;
const MOST_CLAIMS = 12;
/**
 * Kubernetes' controller manager crashes if it marks a node unreachable in a zone that its cache has not shown it, as
 * after a restart of the API server. It prefers this label, so to it all nodes stay in one zone.
 */
const ONE_ZONE = { "failure-domain.beta.kubernetes.io/zone": "all" };

/** An earlier attempt may have arrived although its answer did not. */
const created = (request) => request.catch((error) => hasStatus(error, 409) || Promise.reject(error));
const movable = ({ wishes, busy }) =>
  [...wishes.nodes.keys()].filter((node) => !LOCAL_NODES.includes(node) && !busy.has(node));
const claimNamed = (name) => ({ name, namespace: "default" });
const relabel = (soak, node, labels) =>
  soak.insist(`label ${node} ${JSON.stringify(labels)}`, () => label(soak.cluster, node, labels));
const deleteNode = (soak, name) =>
  soak.insist(`delete Node ${name}`, () => soak.cluster.client.delete(kinds.Node, { name }));

/** A mistake is taken back only when the operator has had its chance to act on it. */
function untilRefused(soak, reason) {
  return soak.until(`${SOLE_COPY_NODE} to report ${reason}`, async () => {
    const { conditions } = (await soak.cluster.read("LinstorSatellite", SOLE_COPY_NODE)).status;
    if (conditions.some((one) => reason.test(`${one.reason} ${one.message}`))) return true;
    throw new Error(JSON.stringify(conditions));
  });
}

export function edit(soak, changes) {
  const before = objectsFor(soak.wishes);
  Object.assign(soak.wishes, changes);
  const changed = () => objectsFor(soak.wishes).filter((object, index) => !isDeepStrictEqual(object, before[index]));
  // One at a time, so that a retry never undoes a later edit.
  const write = () => soak.insist(`set ${JSON.stringify(changes)}`, () => soak.cluster.apply(...changed()));
  soak.edits = soak.edits.then(write);
  return soak.edits;
}

export function editProperties(soak, whose = "nodeProperties") {
  const serial = soak.serial();
  return edit(soak, { [whose]: { [`Aux/soak-${serial % 3}`]: `${serial}` } });
}

function register(soak, name) {
  const labels = { ...SELECTED, ...ONE_ZONE, [ZONE]: soak.wishes.nodes.get(name) };
  return soak.insist(`register ${name}`, () => created(soak.cluster.nodes.add({ name, labels })));
}

export function join(soak) {
  if (soak.wishes.nodes.size >= NODES.most) return false;
  const name = `node-${soak.machines.size + 1}`;
  const machine = soak.cluster.machine(name);
  for (const path of ["/dev/data", "/dev/spare"]) machine.disks.addDevice({ path });
  machine.disks.addDevice({ path: "/dev/used", signature: "ext4" });
  soak.machines.set(name, machine);
  soak.wishes.nodes.set(name, undefined);
  return register(soak, name);
}

function request(soak, node, value) {
  const metadata = { annotations: { [`removal.zea.piraeus.io/${node}`]: value } };
  const resource = { apiVersion: "piraeus.io/v1", kind: "LinstorCluster", plural: "linstorclusters" };
  return soak.insist(`request ${value} for ${node}`, () =>
    soak.cluster.client.patch(resource, { name: "linstorcluster" }, "merge", { metadata }),
  );
}

async function dropVolume({ cluster, wishes, exposed }, name) {
  cluster.linstor.volumes.use(name, undefined);
  wishes.volumes.delete(name);
  exposed.delete(name);
  await toLinstor(cluster, "DELETE", `/resource-definitions/${name}?by=soak`);
}

/**
 * LINSTOR moves a replica only if it can place all that the volume lacks in one way. One that has just lost a node may
 * lack too many for so small a cluster, and the evacuation then rightly waits for a person.
 */
async function dropStranded(soak, satellite) {
  const message = conditionOf(satellite, "SatelliteEvacuated")?.message ?? "";
  for (const name of soak.exposed) {
    if (!message.includes(`'${name}' cannot be evacuated as no available storage pool`)) continue;
    soak.note(`delete volume ${name}, for which LINSTOR finds no place`);
    await dropVolume(soak, name);
  }
}

/** Chooses a node that may go for good, and clears up once it has. */
function dismiss(soak) {
  const { cluster, wishes } = soak;
  const node = soak.random.pick(movable(soak));
  if (!node || wishes.nodes.size <= NODES.fewest) return undefined;
  wishes.nodes.delete(node);
  soak.mayGo.add(node);
  soak.atEnd(async () => {
    const { world, volumes } = cluster.linstor;
    const held = world.nodes.get(node) ? world.replicasOn(world.node(node)) : [];
    for (const { definition, replica } of held) if (replica.drbd.inUse) volumes.use(definition.name, undefined);
    await soak.until(`${node} to be removed`, async () => {
      const satellite = await cluster.read("LinstorSatellite", node);
      await dropStranded(soak, satellite);
      if (satellite) throw new Error(JSON.stringify(satellite.status));
      return !world.nodes.get(node);
    });
    await deleteNode(soak, node);
    await request(soak, node, null);
  });
  return node;
}

function cutPower(soak, node) {
  soak.note(`${node} loses power`);
  soak.busy.add(node);
  soak.cluster.nodes.setPower(node, false);
  soak.machines.get(node).die();
}

export async function makeClaims(soak) {
  const { wishes, random, cluster } = soak;
  if (wishes.claims.size >= MOST_CLAIMS) return false;
  for (const node of [...LOCAL_NODES, random.pick(LOCAL_NODES)]) {
    const name = `claim-${soak.serial()}`;
    const claim = {
      apiVersion: "v1",
      kind: "PersistentVolumeClaim",
      metadata: { ...claimNamed(name), annotations: { "volume.kubernetes.io/selected-node": node } },
      spec: {
        storageClassName: "local",
        volumeMode: "Block",
        accessModes: ["ReadWriteOnce"],
        resources: { requests: { storage: `${CLAIM_STEP}` } },
      },
    };
    await soak.insist(`create ${name} on ${node}`, () => created(cluster.client.create(claim)));
    // Only now, or a deletion could overtake it.
    wishes.claims.set(name, { node, steps: 1 });
  }
}

/** Stands in for the CSI driver and for `resource-group adjust`: volumes come and go, and crippled ones are replaced. */
export async function renewVolumes(soak) {
  const { wishes, random, cluster, exposed } = soak;
  const { volumes, world } = cluster.linstor;
  if (!world.definitions.get(SOLE_COPY)) volumes.add({ name: SOLE_COPY, replicas: [SOLE_COPY_NODE], pool: "data" });
  for (const name of new Set([...exposed, ...[...wishes.volumes.keys()].slice(0, 1)])) await dropVolume(soak, name);
  while (wishes.volumes.size < MOST_VOLUMES) {
    const [name, nodes, disks] = [`pvc-${soak.serial()}`, random.shuffled(wishes.nodes.keys()), random.between(2, 3)];
    const spec = {
      name,
      pool: "data",
      replicas: nodes.slice(0, disks),
      tieBreaker: disks === 2 ? nodes[2] : undefined,
      inUse: random.oneIn(2) && nodes[0] !== SOLE_COPY_NODE ? nodes[0] : undefined,
    };
    soak.note(`add volume ${JSON.stringify(spec)}`);
    volumes.add(spec);
    wishes.volumes.set(name, disks);
  }
}

/**
 * These only open a round. In the middle of one they could strike just after a wave was chosen, and cost a quorum that
 * no operator could have kept.
 */
export const OUTAGES = {
  "power cut"(soak) {
    const node = soak.random.pick(movable(soak));
    cutPower(soak, node);
    soak.atEnd(() => soak.cluster.nodes.setPower(node, true));
  },
  async "Node deleted and registered again"(soak) {
    const node = soak.random.pick(movable(soak));
    cutPower(soak, node);
    // Its policy removes it from LINSTOR if it happens to be empty.
    soak.mayGo.add(node);
    await deleteNode(soak, node);
    soak.atEnd(() => register(soak, node));
  },
  async "node lost"(soak) {
    const node = dismiss(soak);
    if (!node) return false;
    const { world } = soak.cluster.linstor;
    for (const { definition, replica } of world.replicasOn(world.node(node))) {
      const left = soak.wishes.volumes.get(definition.name) - Number(replica.pool.name === "data");
      soak.wishes.volumes.set(definition.name, left);
      soak.exposed.add(definition.name);
    }
    cutPower(soak, node);
    await request(soak, node, "lost");
    // Its volumes stay short of a replica until the next round, and an upgrade waits for that.
    soak.atEnd(() => edit(soak, { forcedRelease: soak.wishes.patchRelease }));
  },
};

export const ACTIONS = {
  "node properties edited": (soak) => editProperties(soak),
  "controller properties edited": (soak) => editProperties(soak, "controllerProperties"),
  "connections edited": (soak) => edit(soak, { protocol: soak.wishes.protocol === "B" ? "C" : "B" }),
  "pool added or removed": (soak) => edit(soak, { sparePool: !soak.wishes.sparePool }),
  rollout: (soak) => edit(soak, { template: `${soak.serial()}` }),
  "LINSTOR upgraded": (soak) => edit(soak, { patchRelease: soak.wishes.patchRelease + 1 }),
  async "nodes joined"(soak) {
    if ((await join(soak)) === false) return false;
    if (soak.random.oneIn(2)) await join(soak);
  },
  "zone changed"(soak) {
    const node = soak.random.pick([...LOCAL_NODES, ...movable(soak)]);
    const zone = soak.wishes.nodes.get(node) && soak.random.oneIn(2) ? undefined : `zone-${soak.serial()}`;
    soak.wishes.nodes.set(node, zone);
    return relabel(soak, node, { [ZONE]: zone ?? null });
  },
  "object deleted by hand"(soak) {
    const target = { name: `satellite-config.${soak.random.pick(LOCAL_NODES)}`, namespace: soak.cluster.namespace };
    return soak.insist(`delete ${target.name}`, () => soak.cluster.client.delete(kinds.ConfigMap, target));
  },
  "node evacuated"(soak) {
    const node = dismiss(soak);
    if (!node) return false;
    return soak.random.oneIn(2) ? request(soak, node, "evacuate") : relabel(soak, node, { storage: "no" });
  },
  "node with data deselected by mistake"(soak) {
    if (soak.busy.has(SOLE_COPY_NODE)) return false;
    soak.busy.add(SOLE_COPY_NODE);
    soak.atEnd(async () => {
      await untilRefused(soak, /ConfirmationRequired/);
      await Promise.all(LOCAL_NODES.map((node) => relabel(soak, node, SELECTED)));
    });
    return Promise.all(LOCAL_NODES.map((node) => relabel(soak, node, { storage: "no" })));
  },
  "pool put on a used disk by mistake"(soak) {
    if (soak.wishes.poolOnUsedDisk) return false;
    soak.atEnd(async () => {
      await untilRefused(soak, /DeviceInUse|\/dev\/used/);
      await edit(soak, { poolOnUsedDisk: false });
    });
    return edit(soak, { poolOnUsedDisk: true });
  },
  "node cut off from DRBD"(soak) {
    if (soak.busy.has("DRBD")) return false;
    soak.busy.add("DRBD");
    const node = soak.random.pick(LOCAL_NODES);
    soak.note(`${node} loses its DRBD links`);
    soak.drbd.setLinks(node, false);
    soak.atEnd(async () => {
      const taints = () => soak.cluster.nodes.informer.get(node).spec.taints;
      await soak.until(`${node} to taint itself`, () => taints().some(({ key }) => key.endsWith("/lost-quorum")));
      soak.drbd.setLinks(node, true);
    });
  },
  "claims made": makeClaims,
  "claim grown"(soak) {
    const [name, claim] = soak.random.pick([...soak.wishes.claims].filter(([, { id }]) => id)) ?? [];
    if (!claim) return false;
    const spec = { resources: { requests: { storage: `${++claim.steps * CLAIM_STEP}` } } };
    return soak.insist(`grow ${name}`, () =>
      soak.cluster.client.patch(kinds.PersistentVolumeClaim, claimNamed(name), "merge", { spec }),
    );
  },
  async "claims deleted"(soak) {
    const names = [...soak.wishes.claims.keys()];
    if (names.length < 3) return false;
    // The newest may still be in the making.
    for (const name of [names.pop(), ...soak.random.shuffled(names).slice(0, Math.ceil(names.length / 4))]) {
      soak.wishes.claims.delete(name);
      await soak.insist(`delete ${name}`, () =>
        soak.cluster.client.delete(kinds.PersistentVolumeClaim, claimNamed(name)),
      );
    }
  },
};
