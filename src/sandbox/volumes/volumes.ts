import { createHash } from "node:crypto";
import { join } from "node:path";
import type { Pod } from "../../kube/model/types.generated.ts";
import type { Next } from "../../kube/queue.ts";
import type { Stored } from "../../kube/resources.ts";
import { COMPONENT } from "../../render/names.ts";
import { type Clock, systemClock } from "../../runtime/clock.ts";
import { startQueue } from "../context.ts";
import { currentlyReady } from "../nodes/pod-status.ts";
import { componentOf } from "../nodes/pods.ts";
import type { Sandbox } from "../sandbox.ts";
import { type AgentProcess, spawnAgent } from "./agent-process.ts";
import { type Attachments, runAttachments } from "./attachments.ts";
import { SimulatedDrbdsetup } from "./drbdsetup.ts";
import type { Listing } from "./listing.ts";
import { runProvisioner } from "./provisioner.ts";
import { Replication } from "./replication.ts";

/** On a Node: `power` switches it off, and `storage` cuts its DRBD links alone. */
export const CUT_LABEL = "zea-sandbox/cut";
/** What the operator is told that Zea's image is. */
export const SANDBOX_IMAGE = "zea.invalid/zea:sandbox";

export type VolumeOptions = {
  /** Path of the fail-over agent's bundle. */
  agentProgram: string;
  report(message: string): void;
  /** Without it, LINSTOR knows nothing of the volumes, and they need no pool. */
  listing?: Listing;
  /** Whether a replica of a volume that is first used on `first` may go to `node`. Any may, unless given. */
  mayShare?(first: string | undefined, node: string): boolean;
};

export type Volumes = Attachments & { replication: Replication; agent(node: string): AgentProcess | undefined };

type Machine = { drbdsetup: SimulatedDrbdsetup; seen: number; agent?: AgentProcess; podUid?: string };

const pollMs = 200;
/** As with DRBD's `ping-int 1`. */
const DETECTION_MS = 1_500;
/** A simulated fault still under way must not keep the process alive. */
const clock: Clock = {
  ...systemClock,
  after(ms, action) {
    const timer = setTimeout(action, ms).unref();
    return () => clearTimeout(timer);
  },
};

/** Simulated volumes on the sandbox's nodes. Each node that holds a replica runs the real agent for its pod. */
export async function runVolumes(sandbox: Sandbox, options: VolumeOptions): Promise<Volumes> {
  const { nodes, pods, plane, signal } = sandbox;
  const { listing } = options;
  const machines = new Map<string, Machine>();
  const running = (component: string): Stored<Pod>[] =>
    pods.informer.list().filter((pod) => {
      const alive = currentlyReady(pod) && !pod.metadata.deletionTimestamp;
      return componentOf(pod) === component && alive && !nodes.host(pod.spec?.nodeName ?? "")?.off;
    });

  const replication: Replication = new Replication({
    clock,
    detectionMs: () => DETECTION_MS,
    print(node, lines) {
      if (signal.aborted) return;
      const folder = join(plane.folder, "drbd", createHash("sha256").update(node).digest("hex").slice(0, 16));
      const machine = machines.get(node) ?? { drbdsetup: new SimulatedDrbdsetup(folder), seen: 0 };
      machines.set(node, machine);
      machine.drbdsetup.show(replication.show(node));
      machine.drbdsetup.print(lines);
      queue.add(node);
    },
  });

  const queue = startQueue(sandbox, "a simulated node's agent", async (node): Promise<Next> => {
    const machine = machines.get(node);
    if (!machine) return "onChange";
    const commands = machine.drbdsetup.commands().slice(machine.seen);
    machine.seen += commands.length;
    for (const [verb, , name = ""] of commands.map((command) => command.split(" "))) {
      if (verb === "secondary") replication.forceSecondary(name, node);
    }

    const pod = running(COMPONENT.haController).find(({ spec }) => spec?.nodeName === node);
    const container = pod?.spec?.containers.find(({ image }) => image === SANDBOX_IMAGE);
    if (machine.podUid === (container && pod?.metadata.uid)) return { afterMs: pollMs };
    await machine.agent?.stop();
    machine.agent = undefined;
    if (pod && container) {
      const { kubeconfig } = await plane.account(sandbox.namespace, pod.spec?.serviceAccountName ?? "default");
      // The sandbox contacts no server but its own.
      const args = container.args?.filter(
        (arg, index, all) =>
          !/^--?(s|server|context)(=|$)|^-s/.test(arg) && !/^--?(s|server|context)$/.test(all[index - 1] ?? ""),
      );
      const { drbdsetup } = machine;
      machine.agent = await spawnAgent({
        program: options.agentProgram,
        folder: plane.folder,
        kubeconfig,
        node,
        drbdsetup,
        args: [...(args ?? []), `--namespace=${sandbox.namespace}`],
      });
      const { crashed } = machine.agent;
      crashed.addEventListener("abort", () => options.report(crashed.reason.message));
      if (signal.aborted) await machine.agent.stop();
    }
    machine.podUid = container && pod?.metadata.uid;
    return { afterMs: pollMs };
  });
  signal.addEventListener("abort", () => {
    for (const { agent } of machines.values()) void agent?.stop();
  });

  const cutOf = (node: string): string | undefined => nodes.informer.get(node)?.metadata.labels?.[CUT_LABEL];
  /** On the pod network, DRBD's connections end with the satellite's pod. */
  const unplugged = new Set<string>();
  const relink = (name: string): void => {
    const isLinked = (node: string): boolean => cutOf(node) !== "storage" && !unplugged.has(node);
    for (const { metadata: other } of nodes.informer.list())
      replication.setLink(name, other.name, isLinked(name) && isLinked(other.name));
  };
  pods.informer.onChange((current, previous) => {
    const pod = current ?? previous;
    const node = pod?.spec?.nodeName;
    if (!pod || !node || componentOf(pod) !== COMPONENT.satellite) return;
    const ended = !current || current.metadata.deletionTimestamp;
    if (ended && !pod.spec?.hostNetwork) unplugged.add(node);
    if (running(COMPONENT.satellite).some(({ spec }) => spec?.nodeName === node)) unplugged.delete(node);
    relink(node);
  });
  nodes.informer.onChange((current, previous) => {
    const [name = "", cut] = [current?.metadata.name, current?.metadata.labels?.[CUT_LABEL]];
    if (!current || cut === previous?.metadata.labels?.[CUT_LABEL]) return;
    const machine = machines.get(name);
    if (cut === "power" && machine) {
      void machine.agent?.stop();
      machine.podUid = undefined;
      machine.drbdsetup.reboot();
    }
    nodes.setPower(name, cut !== "power");
    replication.setRunning(name, cut !== "power");
    relink(name);
    listing?.setCutOff(name, cut === "power" || cut === "storage");
    const said = cut === "power" ? "has lost power" : cut === "storage" ? "has lost its DRBD links" : "is whole";
    const hint = cut && said === "is whole" ? `: ${CUT_LABEL} must be power or storage` : "";
    options.report(`Simulated node ${name} ${said}${hint}.`);
  });

  const attachments = await runAttachments(sandbox, nodes, pods, {
    canAttach() {
      const external = !pods.informer.list().some((pod) => componentOf(pod) === COMPONENT.controller);
      return running(COMPONENT.csiController).length > 0 && (external || running(COMPONENT.controller).length > 0);
    },
    attach: (handle, node) => replication.attach(handle, node),
    open(handle, node) {
      // A volume that the user made by hand has no simulated replicas.
      const opened = replication.nodesOf(handle).length === 0 || replication.open(handle, node);
      if (opened) listing?.open(handle, node);
      return opened;
    },
    close(handle, node) {
      replication.close(handle, node);
      listing?.close(handle, node);
    },
    isStuck: (handle, node) => replication.isStuck(handle, node),
  });
  const candidates = (first: string | undefined): string[] =>
    running(COMPONENT.satellite)
      .map(({ spec }) => spec?.nodeName ?? "")
      .filter((node) => options.mayShare?.(first, node) ?? true)
      .filter((node) => listing?.knows(node) ?? true)
      .sort();
  await runProvisioner(sandbox, { ...attachments, replication, listing, namespace: sandbox.namespace, candidates });
  return { ...attachments, replication, agent: (node) => machines.get(node)?.agent };
}
