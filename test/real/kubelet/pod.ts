// A pod's life on its node, from its volumes to its last status.
import { once } from "node:events";
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { unlessAbsent } from "../../../src/kube/client.ts";
import { hasStatus } from "../../../src/kube/errors.ts";
import { isTrue } from "../../../src/kube/model/conditions.ts";
import { kinds } from "../../../src/kube/resources.ts";
import { startContainer } from "./container.ts";
import { probe } from "./probes.ts";
import { coalesce, pause, persist } from "./retry.ts";
import { createSandbox } from "./sandbox.ts";

const FIRST_BACK_OFF_MS = 10_000;
const LONGEST_BACK_OFF_MS = 300_000;

export function runPod(kubelet, first) {
  let pod = first;
  const { client } = kubelet;
  const { name, namespace, uid } = pod.metadata;
  const { restartPolicy, initContainers = [], containers } = pod.spec;
  const sandbox = createSandbox(kubelet, pod);
  const [ending, deleted] = [new AbortController(), new AbortController()];
  const { signal } = ending;
  const logs = join(kubelet.folder, "pods", `${name}_${uid.slice(0, 4)}`);
  mkdirSync(logs, { recursive: true });
  const logFile = (container: string) => join(logs, `${container}.log`);
  const specOf = (name: string) =>
    [...(pod.spec.initContainers ?? []), ...pod.spec.containers].find((one) => one.name === name);
  const grace = () => pod.metadata.deletionGracePeriodSeconds ?? pod.spec.terminationGracePeriodSeconds;

  const earlier = [...(pod.status.initContainerStatuses ?? []), ...(pod.status.containerStatuses ?? [])];
  const states = new Map(
    [...initContainers, ...containers].map(({ name, image }) => {
      const before = earlier.find((status) => status.name === name);
      const state = { waiting: { reason: initContainers.length > 0 ? "PodInitializing" : "ContainerCreating" } };
      const status = { name, image, imageID: "", ready: false, restartCount: before?.restartCount ?? 0, state };
      return [name, { status, hasRun: Boolean(before?.containerID), run: undefined, wake: undefined }];
    }),
  );
  const statusesOf = (list) => list.map((container) => states.get(container.name).status);
  const isReady = () => statusesOf(containers).every(({ ready }) => ready);
  const isOver = () => ["Succeeded", "Failed"].includes(pod.status.phase);
  let phase = isOver() ? pod.status.phase : "Pending";

  function fullStatus() {
    const initialized = statusesOf(initContainers).every(({ ready }) => ready);
    const conditions = Object.entries({ Initialized: initialized, ContainersReady: isReady(), Ready: isReady() })
      .filter(([type, is]) => isTrue(pod, type) !== is || !pod.status.conditions?.some((one) => one.type === type))
      .map(([type, is]) => ({ type, status: is ? "True" : "False", lastTransitionTime: new Date().toISOString() }));
    const only = (ip: string) => [{ ip }, { $patch: "replace" }];
    return {
      phase,
      conditions,
      startTime: pod.status.startTime ?? new Date().toISOString(),
      hostIP: kubelet.addresses.guest,
      hostIPs: only(kubelet.addresses.guest),
      ...(sandbox.address && { podIP: sandbox.address, podIPs: only(sandbox.address) }),
      initContainerStatuses: statusesOf(initContainers),
      containerStatuses: statusesOf(containers),
    };
  }
  const report = coalesce(async () => {
    if (isOver()) return;
    const body = { metadata: { uid }, status: fullStatus() };
    const patching = client.patch(kinds.Pod, { name, namespace, subresource: "status" }, "strategic", body);
    // These two mean that another pod has the name by now.
    const stored = await unlessAbsent(patching).catch((error) =>
      hasStatus(error, 409, 422) ? console.error(error.message) : Promise.reject(error),
    );
    if (stored) pod = { ...pod, status: stored.status };
  });
  function warn(reason: string, message: string) {
    console.error(`${name}: ${reason}: ${message}`);
    const involvedObject = { apiVersion: "v1", kind: "Pod", name, namespace, uid };
    const event = {
      apiVersion: "v1",
      kind: "Event",
      metadata: { generateName: `${name}.`, namespace },
      involvedObject,
    };
    client
      .create({ ...event, type: "Warning", reason, message, lastTimestamp: new Date().toISOString() })
      .catch(() => {});
  }

  /** Runs a container once, and gives its exit code. */
  async function runOnce(container, isInit: boolean): Promise<number | undefined> {
    const own = states.get(container.name);
    const set = (changes: object) => Object.assign(own.status, changes) && report();
    const known = { ...pod, status: { ...fullStatus(), podIPs: [{ ip: sandbox.address }] } };
    try {
      own.run = await startContainer(kubelet, known, container, sandbox, logFile(container.name));
    } catch (error) {
      set({ state: { waiting: { reason: error.reason ?? "CreateContainerConfigError", message: error.message } } });
      return undefined;
    }
    const { run } = own;
    if (signal.aborted) run.stop(grace());
    if (!isInit) phase = "Running";
    set({
      image: container.image,
      containerID: run.id,
      restartCount: own.status.restartCount + Number(own.hasRun),
      ...(own.status.state.terminated && { lastState: own.status.state }),
      state: { running: { startedAt: run.startedAt } },
      started: false,
    });
    own.hasRun = true;
    if (container.volumeMounts?.some(({ name }) => sandbox.volumePath(name).endsWith("/plugins_registry"))) {
      kubelet.csi.registerPlugins(run.signal).catch(() => {});
    }
    if (!isInit) {
      void probe(container, run, sandbox.address, {
        started: () => set({ started: true }),
        ready: (ready) => set({ ready }),
        dead(probe) {
          warn("Killing", `Container ${container.name} failed ${probe} probe, will be restarted`);
          run.stop(grace());
        },
      });
    }
    const terminated = await run.ended;
    own.run = undefined;
    set({ state: { terminated }, started: false, ready: isInit && terminated.exitCode === 0 });
    return terminated.exitCode;
  }

  /** Restarts a container as the pod's policy says. True if it has ended well, and for good. */
  async function keepRunning({ name }, isInit: boolean): Promise<boolean> {
    const own = states.get(name);
    for (let backOffMs = 0; !signal.aborted; ) {
      const container = specOf(name);
      const code = await runOnce(container, isInit);
      if (code === 0 && (isInit || restartPolicy !== "Always")) return true;
      if (signal.aborted || (code !== undefined && restartPolicy === "Never")) break;
      if (specOf(name).image !== container.image) continue;
      if (code !== undefined && backOffMs > 0) {
        Object.assign(own.status, { lastState: own.status.state, state: { waiting: { reason: "CrashLoopBackOff" } } });
        report();
      }
      own.wake = new AbortController();
      await pause(code === undefined ? 3_000 : backOffMs, AbortSignal.any([signal, own.wake.signal]));
      if (code !== undefined) backOffMs = Math.min(2 * backOffMs || FIRST_BACK_OFF_MS, LONGEST_BACK_OFF_MS);
    }
    return false;
  }

  async function work(): Promise<boolean> {
    report();
    await sandbox.setUp(signal, warn);
    for (const container of initContainers) if (!(await keepRunning(container, true))) return false;
    return (await Promise.all(containers.map((container) => keepRunning(container, false)))).every(Boolean);
  }

  async function live() {
    if (!isOver() && !pod.metadata.deletionTimestamp) {
      const succeeded = await work().catch((error) => signal.aborted || warn("Failed", error.message));
      await sandbox.disconnect();
      phase = succeeded === true && !signal.aborted ? "Succeeded" : "Failed";
    } else if (!isOver()) phase = "Failed";
    ending.abort();
    await sandbox.unmount();
    await report();
    if (!deleted.signal.aborted) await once(deleted.signal, "abort");
    await persist(() => client.delete(kinds.Pod, { name, namespace }, { uid, gracePeriodSeconds: 0 }));
  }
  const done = live();

  function end(graceSeconds: number) {
    if (signal.aborted) return;
    ending.abort();
    for (const { run } of states.values()) run?.stop(graceSeconds);
  }

  return {
    address: () => sandbox.address,
    exec: (container: string, command: string[]) => states.get(container).run.exec(command),
    log: (container: string) => readFileSync(logFile(container), { encoding: "utf8", flag: "a+" }),
    update(current) {
      const before = pod;
      pod = current;
      if (pod.metadata.deletionTimestamp) deleted.abort();
      if (pod.metadata.deletionTimestamp || isOver()) return end(grace());
      // Kubernetes marks the pods of a silent node as not ready.
      if (isTrue(pod, "Ready") !== isReady()) report();
      for (const [index, { name, image }] of pod.spec.containers.entries()) {
        if (image === before.spec.containers[index].image) continue;
        states.get(name).run?.stop(grace());
        states.get(name).wake?.abort();
      }
    },
    /** For a pod whose object is gone. */
    forget() {
      deleted.abort();
      end(0);
      return done;
    },
  };
}
