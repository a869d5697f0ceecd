// What administrators and faults do, in more than one scenario.
import { randomUUID } from "node:crypto";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { isTrue } from "../../src/kube/model/conditions.ts";
import { kinds } from "../../src/kube/resources.ts";
import { type Bed, NAMESPACE } from "./attach.ts";
import { follow } from "./follow.ts";
import { clusterOf, nodesOf, untilCalm } from "./health.ts";
import { until } from "./patience.ts";

export const patchCluster = (bed: Bed, spec: object) =>
  bed.kubectl("patch", "linstorcluster", "linstorcluster", "--type=merge", `--patch=${JSON.stringify({ spec })}`);

export const drain = (bed: Bed, node: string, ...flags: string[]) =>
  bed.tryKubectl(["drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=10m", ...flags]);

export const nodeOf = async (bed: Bed, component: string): Promise<string> =>
  (await bed.podsOf(component)).find((pod) => isTrue(pod, "Ready")).spec.nodeName;

/** A node that runs neither the LINSTOR controller nor the CSI controller. */
export async function quietNode(bed: Bed): Promise<string> {
  const busy = [await nodeOf(bed, "linstor-controller"), await nodeOf(bed, "linstor-csi-controller")];
  return (await nodesOf(bed)).find((node) => !busy.includes(node));
}

/** Has the CSI controller move to the LINSTOR controller's node, and gives that. An operator runs elsewhere. */
export async function gatherControllers(bed: Bed): Promise<string> {
  const node = await nodeOf(bed, "linstor-controller");
  const isElsewhere = ({ spec }) => spec.nodeName !== node;
  if (!(await bed.podsOf("zea-operator")).some(isElsewhere)) {
    await bed.kubectl("rollout", "restart", `--namespace=${NAMESPACE}`, "deployment/zea-operator");
    await until(async () => (await bed.podsOf("zea-operator")).some(isElsewhere));
  }
  if ((await nodeOf(bed, "linstor-csi-controller")) === node) return node;
  const others = (await nodesOf(bed)).filter((other) => other !== node);
  await bed.kubectl("cordon", ...others);
  await bed.kubectl(
    "delete",
    "pods",
    `--namespace=${NAMESPACE}`,
    "--selector=app.kubernetes.io/component=linstor-csi-controller",
  );
  await until(() => nodeOf(bed, "linstor-csi-controller"));
  await bed.kubectl("uncordon", ...others);
  await untilCalm(bed);
  return node;
}

/** Boots a machine with blank disks under a name that no node has, and waits until it is part of the cluster. */
export async function addNode(bed: Bed): Promise<string> {
  const taken = await nodesOf(bed);
  const node = [1, 2, 3, 4, 5].map((number) => `node-${number}`).find((name) => !taken.includes(name));
  await bed.powerOn(node);
  await until(async () => (await conditionOf(bed, node, "Ready")).status === "True");
  return node;
}

/** For a node that has left LINSTOR. Its name is free again afterwards. */
export async function scrapNode(bed: Bed, node: string) {
  await bed.powerOff(node);
  await bed.replaceDisks(node);
  await bed.kubectl("delete", "node", node);
  await bed.kubectl("delete", "pods", "--all-namespaces", `--field-selector=spec.nodeName=${node}`, "--force");
  await bed.kubectl("annotate", "linstorcluster", "linstorcluster", `removal.zea.piraeus.io/${node}-`);
}

/** The guest loses the disk of its pool until it is next booted. */
export function pullDisk(bed: Bed, node: string) {
  const unbind = 'basename "$(readlink /sys/block/vdb/device)" > /sys/bus/virtio/drivers/virtio_blk/unbind';
  return bed.onNode(node, "sh", "-c", unbind);
}

/** Runs `action`, and gives the taints of Zea's that any node had meanwhile. */
export async function taintsDuring(bed: Bed, action: () => Promise<unknown>): Promise<string[]> {
  const watching = new AbortController();
  const seen = new Set<string>();
  (await follow(bed.client, kinds.Node, {}, watching.signal)).onChange((node) => {
    for (const { key } of node?.spec.taints ?? [])
      if (key.startsWith("drbd.")) seen.add(`${node.metadata.name} ${key}`);
  });
  await action().finally(() => watching.abort());
  return [...seen];
}

/** The row of `zea volumes` for a PersistentVolume. */
export async function volumeRow(bed: Bed, name: string) {
  return JSON.parse((await bed.zea("volumes", "--output=json")).stdout).volumes.find((volume) => volume.name === name);
}

/** With ZEA_TEST_RECORD set to a folder, saves there what LINSTOR and each node's DRBD say now. */
export async function record(bed: Bed, name: string) {
  if (!process.env.ZEA_TEST_RECORD) return;
  const folder = join(process.env.ZEA_TEST_RECORD, name);
  await mkdir(folder, { recursive: true });
  for (const path of ["nodes", "resource-definitions", "view/resources", "view/storage-pools"]) {
    const answer = await bed.linstorGet(`/v1/${path}`);
    const text = JSON.stringify(answer, (key, value) => (key === "secret" ? "redacted" : value));
    await writeFile(join(folder, `${path.replace("/", "-")}.json`), `${text}\n`);
  }
  for (const node of await bed.poweredNodes()) {
    await writeFile(join(folder, `${node}.events2`), await bed.onNode(node, "drbdsetup", "events2", "--now"));
  }
}

/** Changes every satellite's pod, as a patch or a new image would. Returns when Zea has seen the change. */
export async function startRollout(bed: Bed) {
  const podTemplate = { metadata: { annotations: { "zea.test/change": randomUUID() } } };
  await configure(bed, "change", { podTemplate });
  await until(async () => !isTrue(await clusterOf(bed), "Ready"), { what: "the rollout to begin", intervalMs: 100 });
}

/** Waits until the satellite's pod on `node` is not the one in `before`. */
export async function untilReplaced(bed: Bed, node: string, before: { metadata: { uid: string } }[]) {
  const isNew = ({ metadata, spec }) =>
    spec.nodeName === node && !before.some((old) => old.metadata.uid === metadata.uid);
  await until(async () => (await bed.podsOf("linstor-satellite")).some(isNew), { what: `a new satellite on ${node}` });
}

export async function drainAndReboot(bed: Bed, node: string) {
  const { code, stderr } = await drain(bed, node);
  if (code !== 0) throw new Error(stderr);
  await bed.powerOff(node);
  await bed.powerOn(node);
  await bed.kubectl("uncordon", node);
}

/** The condition of a LinstorSatellite. */
export async function conditionOf(bed: Bed, node: string, type: string) {
  return (await bed.get("linstorsatellite", node)).status?.conditions?.find((condition) => condition.type === type);
}

/** Seconds from now until `condition` holds. The limit is well below the three minutes for which LINSTOR caches a pool. */
export async function promptly(condition: () => unknown): Promise<number> {
  const start = Date.now();
  await until(condition, { timeoutMs: 60_000 });
  return Math.round((Date.now() - start) / 1000);
}

/** The causes that `zea why` gives for a writer's claim. */
export async function causesOf(bed: Bed, { name }: { name: string }) {
  return JSON.parse((await bed.zea("why", "pvc", name, "--namespace=default", "--output=json")).stdout).causes;
}

/** Runs the commands that `zea why` suggests for one reason, but for those with a warning. Each has to work. */
export async function followAdvice(bed: Bed, claim: { name: string }, reason: string) {
  const causes = await causesOf(bed, claim);
  const steps = causes.find((cause) => cause.reason === reason)?.commands ?? [];
  if (steps.length === 0) throw new Error(`zea why has no advice for ${reason}: ${JSON.stringify(causes)}`);
  for (const { command } of steps.filter(({ warning }) => !warning)) {
    const [program, ...args] = command.replace(/^.* -- /, "").split(" ");
    if (program === "linstor") await bed.linstor(...args);
    else if (program === "kubectl") await bed.kubectl(...args);
    else if ((await bed.zea(...args)).code === 1) throw new Error(`${command} could not run`);
  }
}

/** A LinstorSatelliteConfiguration, for one node if `node` is given. */
export function configure(bed: Bed, name: string, spec: object, node?: string) {
  const nodeSelector = node && { "kubernetes.io/hostname": node };
  return bed.apply({
    apiVersion: "piraeus.io/v1",
    kind: "LinstorSatelliteConfiguration",
    metadata: { name },
    spec: { ...spec, nodeSelector },
  });
}

/**
 * For a writer whose snapshots are to be restored. LINSTOR 1.33 can do that only without a fixed quorum, and on the node
 * where the volume began. linstor-csi takes the first by name.
 */
export const restorable = async (bed: Bed) => ({ storageClass: "plain", on: (await nodesOf(bed))[0] });
