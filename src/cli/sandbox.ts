import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { pino } from "pino";
import { isError } from "../api/problem.ts";
import type { KubeObject } from "../kube/model/object.ts";
import { readYaml } from "../kube/model/yaml.ts";
import { ensureMap } from "../render/unstructured.ts";
import { sleep, systemClock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Logger } from "../runtime/log.ts";
import { counted, shellWord } from "../runtime/model/words.ts";
import { output } from "../runtime/subprocess.ts";
import { findKubernetes } from "../sandbox/binaries/find.ts";
import { officialOrigins } from "../sandbox/binaries/releases.ts";
import { type Machine, startMachine } from "../sandbox/machine/example.ts";
import { followReadiness, type Readiness } from "../sandbox/readiness.ts";
import {
  defaultSatellites,
  nodesAt,
  poolDirectories,
  type RealSatellite,
  realVersion,
} from "../sandbox/real-satellites.ts";
import { type Sandbox, startSandbox } from "../sandbox/sandbox.ts";
import {
  planScenario,
  refuseOtherControllers,
  type Scenario,
  type ScenarioInput,
  tlsObjects,
} from "../sandbox/scenario.ts";
import { simulateDisks, simulateInterfaces, simulateSwaps } from "../sandbox/simulated-hardware.ts";
import { realStorage, type SimulatedStorage, type Storage, startSimulatedStorage } from "../sandbox/storage.ts";
import { Listing } from "../sandbox/volumes/listing.ts";
import { CUT_LABEL, runVolumes, SANDBOX_IMAGE } from "../sandbox/volumes/volumes.ts";
import { formatFileProblem } from "./file-problem.ts";
import { readManifests } from "./manifests.ts";
import { preview } from "./preview.ts";
import type { Progress } from "./progress.ts";

export type SandboxFlags = {
  filename?: string[];
  namespace: string;
  once?: boolean;
  timeout: number;
  linstor?: string;
  satellite?: RealSatellite[];
};

const besideBundle = (path: string): string => fileURLToPath(new URL(path, import.meta.url));

const pollMs = 200;

/** `zea sandbox`. However it ends, everything that it started has been stopped and removed by then. */
export async function runSandbox(flags: SandboxFlags, progress: Progress, signal: AbortSignal): Promise<void> {
  const example = besideBundle(`../examples/${flags.linstor ? "real-linstor" : "cluster"}.yaml`);
  const [operatorProgram, agentProgram] = [besideBundle("operator.js"), besideBundle("failover.js")];
  const { namespace } = flags;
  const input = await Promise.race([
    readInput(flags.filename ?? [example], namespace, progress),
    once(signal, "abort"),
  ]);
  if (Array.isArray(input)) return signal.throwIfAborted();

  const simulated = flags.linstor === undefined ? await startSimulatedStorage() : undefined;
  const storage = simulated ?? realStorage(flags.linstor ?? "");
  const reportSimulated = (made: string): void => progress.sayOnce(`Simulated on the nodes: ${made}`);
  let sandbox: Sandbox | undefined;
  let machine: Machine | undefined;
  try {
    const scenario = planScenario({ ...input, namespace, linstorUrl: storage.url });
    if (simulated) progress.say("LINSTOR is simulated, and stores no data.");
    else scenario.nodes = await useRealLinstor(storage, flags.satellite, scenario, progress, signal);
    progress.say(`The nodes and their pods are simulated: ${scenario.nodes.map(({ name }) => name).join(", ")}`);
    for (const note of scenario.notes) progress.say(note);

    const binaries = await findKubernetes({ env: process.env, origins: officialOrigins, report: progress.say, signal });
    const complete = binaries["kube-controller-manager"] && binaries["kube-scheduler"];
    if (!complete) progress.say("The controller manager and scheduler are simulated, as their programs are missing.");
    progress.doing(`Starting etcd and Kubernetes from ${binaries["kube-apiserver"]}`);
    sandbox = await startSandbox({
      binaries,
      operatorProgram,
      storage,
      log: loggerFor(progress),
      nodes: scenario.nodes,
      namespace,
      controllers: complete ? "real" : "stand-in",
      portForward: simulated !== undefined,
      certManager: true,
      beforeProbe: simulated && simulateDisks(simulated, reportSimulated),
      signal,
    });
    await refuseOtherControllers(sandbox, storage.url);
    if (simulated) await simulateInterfaces(sandbox, simulated, reportSimulated);
    if (simulated) await simulateSwaps(sandbox, simulated, progress.say);
    const withVolumes = simulated && complete;
    if (withVolumes) {
      await runVolumes(sandbox, { agentProgram, report: progress.say, listing: new Listing(simulated.linstor) });
    }

    // Binding a claim takes the real controller manager.
    if (complete && !flags.filename && process.platform === "linux") {
      const read = (name: string): Promise<string> =>
        readFile(besideBundle(`../examples/workloads/${name}.yaml`), "utf8");
      const objects = readYaml(await read("local")).map(({ value }) => value as KubeObject);
      const schedule = readYaml(await read("schedule"))[0]?.value as KubeObject;
      const node = scenario.nodes[0]?.name ?? "";
      machine = await startMachine(sandbox, {
        dist: dirname(operatorProgram),
        node,
        example: objects,
        schedule,
        linstorUrl: storage.url,
      });
    }

    progress.doing("Starting the operator");
    const args = scenario.imageConfigMap ? [`--image-config-map-name=${scenario.imageConfigMap}`] : [];
    const operator = await sandbox.startOperator({ args: ["--leader-elect", `--image=${SANDBOX_IMAGE}`, ...args] });
    const ended = AbortSignal.any([sandbox.signal, operator.crashed]);
    await applyScenario(sandbox, scenario, progress);

    const readiness = await followReadiness(sandbox);
    const usage = usageOf(sandbox, binaries.kubectl, operator.logFile, simulated);
    if (!(await becomesReady(readiness, flags.timeout * 1000, progress, ended))) {
      const details = readiness.details().map((text) => text.replaceAll("\n", "\n    "));
      const failure = [`The cluster is not Ready after ${flags.timeout} s.`, ...details].join("\n  ");
      if (flags.once) throw new Error(failure);
      progress.say(`${failure}\n\n${usage}\n`);
      await becomesReady(readiness, Number.POSITIVE_INFINITY, progress, ended);
    }
    if (machine) progress.doing("Trying a local volume");
    for (const line of (await machine?.tryExample(flags.timeout * 1000)) ?? []) progress.say(line);
    progress.idle();
    const kinds = "linstorclusters,linstorsatellites,linstornodeconnections,storageclasses";
    progress.say(`\n${await sandbox.plane.kubectl(["get", kinds])}\nThe cluster is Ready.`);
    if (flags.once) return progress.say("Leave out --once to keep it running, and explore it with kubectl.");

    progress.say(await backUp(sandbox, besideBundle("zea.js"), ended));
    if (withVolumes)
      progress.say(`\n${failoverUsage(binaries.kubectl, besideBundle("../examples/workloads/database.yaml"))}`);
    progress.say(`\n${usage}`);
    if (!ended.aborted) await once(ended, "abort");
    if (!signal.aborted) throw ended.reason;
  } finally {
    progress.idle();
    await machine?.stop();
    await sandbox?.stop();
    await storage.stop();
  }
}

async function readInput(
  paths: string[],
  namespace: string,
  progress: Progress,
): Promise<Pick<ScenarioInput, "objects" | "nodes" | "rendered">> {
  const read = await readManifests(paths);
  const { findings, nodes, objects: rendered } = preview(read, namespace);
  if (findings.some(isError))
    throw new Error(["the manifests have errors:", ...findings.map(formatFileProblem)].join("\n"));
  for (const finding of findings) progress.say(formatFileProblem(finding));
  if (read.others.length > 0) {
    const kinds = [...new Set(read.others.map(({ kind }) => kind))].join(", ");
    progress.say(`Passing over ${counted(read.others.length, "object")} of other kinds: ${kinds}`);
  }

  return { objects: read.manifests.map(({ object }) => object), rendered, nodes };
}

async function useRealLinstor(
  storage: Storage,
  named: RealSatellite[] | undefined,
  scenario: Scenario,
  progress: Progress,
  signal: AbortSignal,
): Promise<Scenario["nodes"]> {
  const version = await realVersion(storage, signal);
  const satellites = named ?? (await defaultSatellites(storage));
  progress.say(`Using LINSTOR ${version} at ${storage.url}. What the operator changes there stays afterwards.`);
  progress.say(`Its satellites: ${satellites.map(({ name, address }) => `${name}=${address}`).join(" ")}`);
  progress.say("The nodes report no disks, so that none is formatted: only file pools can be created.");
  for (const directory of poolDirectories(scenario.objects)) {
    progress.say(`The directory ${directory} has to exist on the satellites already.`);
  }
  // These satellites were started without the operator's certificates.
  for (const object of scenario.objects.filter(({ kind }) => kind === "LinstorCluster"))
    ensureMap(object, "spec", "autoTLS").enabled = false;
  return nodesAt(satellites, scenario.nodes);
}

async function applyScenario(sandbox: Sandbox, scenario: Scenario, progress: Progress): Promise<void> {
  const secrets = await tlsObjects(scenario, sandbox);
  for (const { kind, metadata } of secrets) progress.say(`Made up for API TLS: ${kind}/${metadata.name}`);
  if (JSON.stringify(scenario.objects).includes('"certManager":')) {
    progress.say("cert-manager is simulated: the sandbox's own CA signs every Certificate.");
  }
  await sandbox.apply(...secrets);
  for (const object of scenario.objects) {
    const subject = `${object.kind}/${object.metadata.name}`;
    await sandbox.apply(object).catch((cause) => {
      throw new Error(`${subject} was refused: ${messageOf(cause)}`, { cause });
    });
    progress.say(`Applied ${subject}`);
  }
}

async function becomesReady(
  readiness: Readiness,
  timeoutMs: number,
  progress: Progress,
  ended: AbortSignal,
): Promise<boolean> {
  const deadline = systemClock.now() + timeoutMs;
  for (;;) {
    ended.throwIfAborted();
    const [awaited] = readiness.awaited();
    if (awaited === undefined || systemClock.now() > deadline) {
      progress.idle();
      return awaited === undefined;
    }
    progress.doing(awaited);
    await sleep(systemClock, pollMs, ended);
  }
}

/** Without a backup, `zea status` would rightly warn. LINSTOR's database is outside this cluster. */
function backUp({ plane, namespace }: Sandbox, zea: string, signal: AbortSignal): Promise<string> {
  const place = [`--kubeconfig=${plane.kubeconfig}`, `--namespace=${namespace}`, `--to=${plane.folder}/backups/`];
  return output(process.execPath, [zea, "backup", "create", "--skip-database", ...place], { signal }).then(
    (text) => text.trim(),
    (error: unknown) => `warning: the control state is not saved: ${messageOf(error)}`,
  );
}

function usageOf({ plane, namespace }: Sandbox, kubectl: string, log: string, simulated?: SimulatedStorage): string {
  return [
    "To look around, in another terminal:",
    `  export KUBECONFIG=${shellWord(plane.kubeconfig)}`,
    `  ${shellWord(kubectl)} get pods --namespace ${namespace} --output wide`,
    `The operator's log is ${log}`,
    ...(simulated ? [`The simulated LINSTOR's API is ${simulated.url}`] : []),
    "Ctrl-C stops the sandbox and removes its files.",
  ].join("\n");
}

function failoverUsage(kubectl: string, workload: string): string {
  return [
    "To watch a fail-over, with the real agent on simulated DRBD (KUBECONFIG as below):",
    `  ${shellWord(kubectl)} apply --filename ${shellWord(workload)}`,
    `  ${shellWord(kubectl)} get pods --output wide --watch`,
    `  ${shellWord(kubectl)} label node NODE ${CUT_LABEL}=power`,
  ].join("\n");
}

/** Shows each trouble of the simulated parts once, as a line of text. */
function loggerFor(progress: Progress): Logger {
  const write = (line: string): void => {
    const { msg, err, error } = JSON.parse(line);
    progress.sayOnce(`warning: ${msg}: ${err?.message ?? error}`);
  };
  return pino({ level: "warn" }, { write });
}
