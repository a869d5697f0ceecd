// Seeded changes to a cluster of four nodes, and what came of one in Kubernetes, LINSTOR and on the disks.
import fc from "fast-check";
import { kinds } from "../../src/kube/resources.ts";
import { RENDERED_KINDS } from "../../src/render/names.ts";
import { configuration, fromLinstor, onNode } from "../operator/support.ts";
import { piraeus } from "../support/cluster.ts";

export const NODES = ["node-1", "node-2", "node-3", "node-4"];
export const DISKS = Array.from({ length: 60 }, (_, index) => `/dev/disk${index}`);

const node = (name, labels) => ({ apiVersion: "v1", kind: "Node", metadata: { name, labels } });

/** What the user's files say. Each change alters that, and gives the files to apply or the object to delete. */
export function userFiles() {
  const spec: Record<string, unknown> = { nodeSelector: { storage: "yes" } };
  const labels = Object.fromEntries(NODES.map((name) => [name, { storage: "yes" }]));
  const configurations = new Map();
  let count = 0;
  const cluster = (changes = {}) => ({
    apply: [piraeus("LinstorCluster", "linstorcluster", Object.assign(spec, changes))],
  });
  const configure = (name, content) => {
    configurations.set(name, content);
    return { apply: [configuration(name, content)] };
  };
  const relabel = (name, changes) => ({ apply: [node(name, Object.assign(labels[name], changes))] });
  const somewhere = (pick) => pick([undefined, { rack: "a" }, onNode(pick(NODES))]);
  const disk = () => DISKS[count++];

  const changes = {
    pool(pick) {
      const name = `pool${count}`;
      const type = pick([{ lvmPool: {} }, { lvmThinPool: {} }, { zfsPool: {} }]);
      const storagePools = [{ name, ...type, source: { hostDevices: [disk()] } }];
      return configure(name, { nodeSelector: pick([undefined, onNode("node-1")]), storagePools });
    },
    growth(pick) {
      const [name, content] = [...configurations].findLast(([name]) => name.startsWith("pool")) ?? [];
      if (!name) return changes.pool(pick);
      content.storagePools[0].source.hostDevices.push(disk());
      content.storagePools[0].properties = [{ name: "Aux/grown", value: `${count}` }];
      return configure(name, content);
    },
    filePool: (pick) =>
      configure(`files${count}`, {
        nodeSelector: onNode(pick(NODES)),
        storagePools: [{ name: `files${count++}`, filePool: {} }],
      }),
    nodeProperty: (pick) =>
      configure("properties", {
        nodeSelector: somewhere(pick),
        properties: [{ name: pick(["Aux/a", "Aux/b", "Aux/topology/row"]), value: `${count++}` }],
      }),
    controllerProperty: (pick) =>
      cluster({ properties: pick([undefined, [{ name: pick(["Aux/c", "Aux/d"]), value: `${count++}` }]]) }),
    connection: (pick) => ({
      apply: [
        piraeus("LinstorNodeConnection", "pairs", {
          properties: [{ name: pick(["Aux/e", "Aux/f"]), value: `${count++}` }],
        }),
      ],
    }),
    podTemplate: (pick) =>
      configure("template", {
        nodeSelector: somewhere(pick),
        podTemplate: { metadata: { labels: { round: `${count++}` } } },
      }),
    tolerations: (pick) =>
      cluster({
        tolerations: [{ key: `taint${count++}`, operator: "Exists" }],
        rollout: pick([undefined, { maxWaveSize: 1 }]),
      }),
    patch(pick) {
      const target = pick([{ kind: "ServiceAccount" }, { kind: "Deployment" }, { kind: "LinstorSatellite" }]);
      const patch = JSON.stringify({
        apiVersion: "v1",
        kind: target.kind,
        metadata: { name: "any", labels: { n: `${count++}` } },
      });
      return cluster({ patches: [{ target, patch }] });
    },
    component(pick) {
      const field = pick(["nfsServer", "affinityController", "highAvailabilityController"]);
      return cluster({ [field]: spec[field] ? undefined : { enabled: false } });
    },
    label(pick) {
      const name = pick(NODES);
      return relabel(name, { rack: labels[name].rack ? undefined : "a", "topology.kubernetes.io/zone": `z${count++}` });
    },
    // The last node holds no volume, so its satellite comes and goes.
    membership: () => relabel("node-4", { storage: labels["node-4"].storage === "yes" ? "no" : "yes" }),
    deletion(pick) {
      if (configurations.size === 0) return changes.filePool(pick);
      const name = pick([...configurations.keys()]);
      configurations.delete(name);
      return { remove: `linstorsatelliteconfiguration/${name}` };
    },
  };
  const start = () => [...NODES.map((name) => node(name, labels[name])), ...cluster().apply];
  return { start, changes, cluster };
}

export function picker(seed) {
  const numbers = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: 20 });
  return (choices) => choices[numbers.pop() % choices.length];
}

const isUsers = ([key]) => !/^(Aux\/piraeus\.io\/|StorDriver\/|CurStltConnName|NodeUname)/.test(key);

/** Everything that a plan speaks of, as it is now. */
export async function lookAt(cluster) {
  const resources = RENDERED_KINDS.filter(({ kind }) => kind !== "Certificate");
  const scope = { namespace: cluster.namespace, labelSelector: "app.kubernetes.io/managed-by=piraeus-operator" };
  const objects = (await Promise.all(resources.map((one) => cluster.client.list(one, scope)))).flat();
  const paths = ["/controller/properties", "/nodes", "/view/storage-pools", "/node-connections"];
  const [controller, nodes, pools, pairs] = await Promise.all(paths.map((path) => fromLinstor(cluster, path)));
  const linstor = [
    ["controller", controller],
    ...nodes.map(({ name, props }) => [`node ${name}`, props]),
    ...pools.map(({ node_name, storage_pool_name, props }) => [`pool ${node_name} ${storage_pool_name}`, props]),
    ...pairs.map(({ node_a, node_b, props }) => [`connection ${node_a} ${node_b}`, props]),
  ].flatMap(([what, props = {}]) => [
    ...(what.startsWith("connection") ? [] : [what]),
    ...Object.entries(props)
      .filter(isUsers)
      .map(([key, value]) => `${what} ${key}=${value}`),
  ]);
  const pods = await cluster.client.list(kinds.Pod, { namespace: cluster.namespace });
  const used = (name) => {
    const { volumeGroups, zpools, devices } = cluster.machine(name).disks;
    const members = [...volumeGroups.values(), ...zpools.values()].flatMap((one) => one.devices);
    return DISKS.filter((path) => members.includes(devices.get(path))).map((path) => `${name} ${path}`);
  };
  return {
    objects: objects.map(({ kind, metadata }) => `${kind}/${metadata.name}`),
    linstor,
    pods: pods.filter(({ metadata }) => !metadata.name.startsWith("zea-drain-guard")),
    formatted: NODES.flatMap(used),
    writes: await cluster.writes(),
  };
}

const only = (list, other) => list.filter((one) => !other.includes(one));
const sorted = (list) => [...new Set(list)].sort();
const componentOf = ({ metadata }) => metadata.labels["app.kubernetes.io/component"];

export function happened(before, after, waves) {
  const patched = after.writes.slice(before.writes.length).flatMap(({ verb, resource, subresource, name }) => {
    const kind = RENDERED_KINDS.find(({ plural }) => plural === resource)?.kind;
    return verb === "patch" && kind && !subresource ? [`${kind}/${name}`] : [];
  });
  const uids = after.pods.map(({ metadata }) => metadata.uid);
  const remains = (pod) =>
    after.pods.some(
      (other) =>
        componentOf(other) === componentOf(pod) &&
        (pod.metadata.ownerReferences[0].kind !== "DaemonSet" || other.spec.nodeName === pod.spec.nodeName),
    );
  const replaced = before.pods.filter((pod) => !uids.includes(pod.metadata.uid) && remains(pod));
  const isSatellite = (pod) => componentOf(pod) === "linstor-satellite";
  const gone = only(before.linstor, after.linstor);
  return {
    created: sorted(only(after.objects, before.objects)),
    updated: sorted(patched.filter((one) => before.objects.includes(one) && after.objects.includes(one))),
    deleted: sorted(only(before.objects, after.objects)),
    satellitesRestarted: sorted(replaced.filter(isSatellite).map(({ spec }) => spec.nodeName)),
    othersRestarted: sorted(replaced.filter((pod) => !isSatellite(pod)).map(componentOf)),
    waves,
    formatted: sorted(only(after.formatted, before.formatted)),
    inLinstor: sorted(only(after.linstor, before.linstor)),
    // A pool's properties go with it.
    outOfLinstor: sorted(gone.filter((one) => !gone.some((pool) => one.startsWith(`${pool} `)))),
  };
}

export function predicted(plan) {
  const objects = (action) =>
    sorted(plan.objects.filter((one) => one.action === action).map((one) => `${one.kind}/${one.name}`));
  const linstor = (action, side) =>
    plan.linstor.flatMap((change) => {
      const what = [change.kind, change.node, change.name].filter(Boolean).join(" ");
      const properties = change.properties.flatMap((one) => (side in one ? [`${what} ${one.key}=${one[side]}`] : []));
      return [...(change.action === action ? [what] : []), ...properties];
    });
  return {
    created: objects("create"),
    updated: objects("update"),
    deleted: objects("delete"),
    satellitesRestarted: sorted(plan.rollout.waves.flat()),
    othersRestarted: sorted(plan.restarts.map(({ name }) => name)),
    waves: plan.rollout.waves,
    formatted: sorted(plan.formats.map(({ node, device }) => `${node} ${device}`)),
    inLinstor: sorted(linstor("create", "after")),
    outOfLinstor: sorted(linstor("delete", "before")),
  };
}
