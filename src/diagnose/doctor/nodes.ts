/** Gets the facts of each node: through a pod of Zea's that runs there, or through a probe if that was asked for. */

import { isNodeReady } from "../../decide/nodes/availability.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Named } from "../../kube/model/object.ts";
import type { Pod } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { exec, type PodRef } from "../../kube/streams.ts";
import { COMPONENT, LABEL } from "../../render/names.ts";
import { messageOf } from "../../runtime/errors.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { componentOf } from "../controllers.ts";
import { checkDisks, checkReported, needsLvm, newPools } from "./disks.ts";
import { type HostQuery, hostCommand, readHostFacts } from "./host-facts.ts";
import { checkKernel, checkPaths, type HostInspection, requiredPaths } from "./kernel.ts";
import type { NodeRequirements, Observed } from "./needs.ts";
import { fewAtOnce, isOurs } from "./pods.ts";
import { opensDisks, PROBE_ROOT, type Probe, runProbe } from "./probe.ts";
import { about, type CheckResult } from "./result.ts";

export type ProbeOptions = {
  image?: string | undefined;
  namespace?: string | undefined;
  /** Prints a line at once, even if the run is interrupted later. */
  tell(message: string): void;
};
export type NodeCheckContext = {
  client: KubeClient;
  observed: Observed;
  probing: ProbeOptions | undefined;
  signal: AbortSignal;
};

type OwnPod = Pod & Named;

/** Containers to exec in, those that see most of the host first. The agent runs even where DRBD does not load. */
const EXEC_TARGETS = [
  [COMPONENT.satellite, COMPONENT.satellite],
  ["zea-local-node", "node"],
  [COMPONENT.haController, COMPONENT.haController],
] as const;

export async function checkNodes(
  chosen: NodeRequirements[],
  all: NodeRequirements[],
  context: NodeCheckContext,
): Promise<CheckResult[]> {
  const podsOn = groupBy(context.observed.ownPods?.filter(isOurs), (pod) => pod.spec?.nodeName);
  const judged = new Map<NodeRequirements, CheckResult[]>();
  const judge = (needs: NodeRequirements, inspection: HostInspection): void => {
    const pods = podsOn.get(needs.name) ?? [];
    const mounted = pods.flatMap((pod) => (pod.status?.podIP ? requiredPaths(pod.spec) : []));
    const { paths } = queryFor(needs);
    const started = paths.every((path) => mounted.includes(path));
    const satellite = pods.find((pod) => componentOf(pod) === COMPONENT.satellite);
    judged.set(needs, [
      ...checkKernel(needs, satellite, inspection),
      ...checkPaths(needs.name, paths, started, inspection),
      ...checkDisks(needs, inspection),
    ]);
  };

  const concerned = chosen.filter(({ satellite, local }) => satellite || local);
  await fewAtOnce(concerned, async (needs) =>
    judge(needs, await inspectHost(needs, podsOn.get(needs.name) ?? [], context)),
  );
  const open = concerned.filter(
    (needs) => isNodeReady(needs.node) && judged.get(needs)?.some((one) => one.severity === "unseen"),
  );
  const left = context.probing && open.length > 0 ? await probeAll(open, context, context.probing, judge) : [];
  const inOrder = concerned.flatMap((needs) => judged.get(needs) ?? []);
  // The last report of a node that is down may be out of date.
  const reported = chosen.flatMap((needs) =>
    [...checkReported(needs, all)].filter(({ severity }) => severity !== "ok" || isNodeReady(needs.node)),
  );
  return [...inOrder, ...reported, ...left];
}

function queryFor(needs: NodeRequirements): HostQuery & { paths: string[] } {
  return {
    paths: [...new Set([needs.satellite?.pod, needs.local?.pod].flatMap(requiredPaths))],
    devices: [...new Set(newPools(needs).flatMap(({ devices }) => devices))],
    groups: needsLvm(needs),
  };
}

/** The running container, among a node's `pods`, that sees most of the host. */
export function execTarget(
  pods: OwnPod[],
): { pod: OwnPod; component: string; target: PodRef & { container: string } } | undefined {
  for (const [component, container] of EXEC_TARGETS) {
    const runs = ({ status }: OwnPod) =>
      status?.containerStatuses?.some((one) => one.name === container && one.state?.running);
    const pod = pods.find((one) => componentOf(one) === component && runs(one));
    if (pod)
      return {
        pod,
        component,
        target: { name: pod.metadata.name, namespace: pod.metadata.namespace ?? "", container },
      };
  }
  return undefined;
}

async function inspectHost(
  needs: NodeRequirements,
  pods: OwnPod[],
  { client, probing, signal }: NodeCheckContext,
): Promise<HostInspection> {
  const hint = probing ? undefined : "Add --probe to look with a short-lived pod.";
  if (!isNodeReady(needs.node)) return { why: "the node is not ready" };
  const found = execTarget(pods);
  if (found) {
    const { pod, component, target } = found;
    const questions = { ...queryFor(needs), root: pod.spec?.hostPID ? "/proc/1/root" : undefined };
    // The agent does not mount the host's /dev, so it would miss devices that are there.
    if (component === COMPONENT.haController) Object.assign(questions, { devices: [], groups: false });
    try {
      const { stdout, stderr } = await exec(client, target, hostCommand(questions), { signal });
      return { facts: readHostFacts(stdout + stderr, questions), why: "Zea's pods cannot see it", hint };
    } catch (error) {
      signal.throwIfAborted();
      const why = hasStatus(error, 403) ? "permission is missing to exec in Zea's pods" : messageOf(error);
      return { why: why.replaceAll(target.name, component), hint };
    }
  }
  return { why: "no pod of Zea's was found running there", hint };
}

async function probeAll(
  nodes: NodeRequirements[],
  { client, observed, signal }: NodeCheckContext,
  probing: ProbeOptions,
  judge: (needs: NodeRequirements, inspection: HostInspection) => void,
): Promise<CheckResult[]> {
  // Before install Zea's namespace may not exist, and kube-system is the one that admits such pods everywhere.
  const exists = await client.get(kinds.Namespace, { name: observed.namespace }, { signal }).then(Boolean, () => true);
  const namespace = probing.namespace ?? (exists ? observed.namespace : "kube-system");
  const probes = nodes.map((needs): [NodeRequirements, Probe] => {
    const pod = needs.satellite?.pod ?? needs.local?.pod;
    const own = pod?.containers.find(({ name }) => name === COMPONENT.satellite) ?? pod?.containers[0];
    const image = probing.image ?? own?.image ?? "";
    const questions = { ...queryFor(needs), root: PROBE_ROOT };
    return [needs, { node: needs.name, namespace, image, pullSecrets: pod?.imagePullSecrets, questions }];
  });
  const privileged = probes.filter(([, { questions }]) => opensDisks(questions)).length;
  const rights = privileged > 0 ? `On ${privileged} it is privileged, to read the disks.` : "It has no capabilities.";
  probing.tell(
    `Starting a pod in namespace ${namespace} on ${nodes.length} of the nodes. It mounts the node's / read-only, writes nothing, and is removed. ${rights}`,
  );

  const left: CheckResult[] = [];
  const onLeft = ({ metadata }: Named, error: unknown): void => {
    const remedy = `Run \`kubectl delete pod -n ${namespace} -l ${LABEL.component}=zea-probe\`.`;
    probing.tell(`Could not remove pod ${metadata.name}: ${messageOf(error)}. ${remedy}`);
    left.push(about("pod", metadata.name)("probe", "warning", "It could not be removed.", remedy));
  };
  await fewAtOnce(probes, async ([needs, probe]) => {
    try {
      if (!probe.image) throw new Error("the manifests name no image");
      judge(needs, { facts: await runProbe(client, probe, signal, onLeft), why: "the probe could not tell" });
    } catch (error) {
      signal.throwIfAborted();
      left.push(
        about("node", needs.name)("probe", "unseen", messageOf(error), "See --probe-image and --probe-namespace."),
      );
    }
  });
  return left;
}
