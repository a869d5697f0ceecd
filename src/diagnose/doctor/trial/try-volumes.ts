/** `zea doctor --try-volumes`: a trial of each class, and the removal of what earlier runs have left. */

import type { Source } from "../../../cluster/connection.ts";
import { StateReader } from "../../../cluster/reader.ts";
import { kinds } from "../../../kube/resources.ts";
import { eachAtOnce } from "../../../runtime/at-once.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { sizeText } from "../../words.ts";
import type { ProbeOptions } from "../nodes.ts";
import { about, type CheckResult } from "../result.ts";
import { classesToTry, imageFor, snapshotClassFor, usableNodes } from "./choose.ts";
import { removeAll } from "./removal.ts";
import { requireRights } from "./rights.ts";
import { beginRun, findRuns, hasEnded, LEASE_SECONDS, type OtherRun, type Run } from "./runs.ts";
import { ADDED_BYTES, FIRST_BYTES } from "./steps.ts";
import { type Trial, type TrialContext, type TrialListener, tryClass, whyLeft } from "./trial.ts";
import { withTimeout } from "./wait.ts";

/** More trials at once would distort the timings, and could fill a small pool. */
const AT_ONCE = 3;

export type TrialOptions = TrialListener &
  ProbeOptions & {
    /** All of Zea's if empty. */
    classes: readonly string[];
    /** For each step. */
    timeoutMs: number;
    /** For each removal. */
    removalMs: number;
  };
export type TrialResults = { trials: Trial[]; findings: CheckResult[] };

/** `only` names the nodes for its pods; all if empty. Even if `signal` aborts, it returns only after the removal. */
export async function tryVolumes(
  source: Source,
  trying: TrialOptions,
  only: readonly string[],
  signal: AbortSignal,
): Promise<TrialResults> {
  const { client } = source;
  const { namespace = source.namespace, timeoutMs, tell } = trying;
  const reader = new StateReader(source, { signal });
  const [allClasses, allNodes, csiNodes, ownPods] = await Promise.all([
    reader.list("storageClasses"),
    reader.list("nodes"),
    reader.list("csiNodes"),
    reader.list("ownPods", { namespace: source.namespace }),
    reader.list("snapshotClasses"),
  ]);
  const snapshotClasses = reader.state.absent.includes("snapshotClasses") ? undefined : reader.state.snapshotClasses;
  const classes = classesToTry(allClasses, trying.classes);
  const nodes = allNodes.filter(({ metadata }) => only.length === 0 || only.includes(metadata.name));
  const withSnapshots = snapshotClasses !== undefined;
  await requireRights(client, namespace, withSnapshots, signal);
  const others = await findRuns(client, withSnapshots, signal);

  const trials: Trial[] = [];
  const findings: CheckResult[] = [];
  if (classes.length === 0) {
    findings.push(about("StorageClass")("volumes", "unseen", "Zea has no class here to try.", "Create one."));
    if (others.length === 0) return { trials, findings };
  } else {
    const names = classes.map(({ metadata }) => metadata.name).join(", ");
    const room = sizeText(2 * (FIRST_BYTES + ADDED_BYTES));
    tell(
      `Trying ${names}. For each, unprivileged pods in namespace ${namespace} write and read a new volume of ${sizeText(FIRST_BYTES)}, grow it, and restore a snapshot of it. The volumes take up to ${room} on a node. All is removed afterwards, also on Ctrl-C.`,
    );
  }

  signal.throwIfAborted();
  const run = await beginRun(client, namespace);
  const removal = { client, withSnapshots, timeoutMs: trying.removalMs };
  const context = { source, removal, listener: trying, signal };
  const tryAll = eachAtOnce([...classes.entries()], { width: AT_ONCE, afterFailure: "goOn" }, async ([at, one]) => {
    if (signal.aborted) return;
    const driver = one.provisioner;
    const own = imageFor(driver, ownPods, namespace);
    const spec = {
      owner: { namespace, name: `${run.name}-${at}` },
      storageClass: one,
      nodes: usableNodes(driver, nodes, csiNodes),
      image: trying.image ? { ...own, name: trying.image } : own,
      snapshotClass: snapshotClassFor(driver, snapshotClasses),
      timeoutMs,
    };
    trials[at] = await tryClass(spec, context);
  });
  const sweeps = others.map(async (other) => findings.push(...(await cleanUpRun(other, run, trying, context))));
  const settled = await Promise.allSettled([tryAll, ...sweeps]);
  await run.end().catch((error: unknown) => {
    const message = `It could not be removed: ${messageOf(error)}`;
    findings.push(about("Lease", run.name)("volumes", "warning", message, "The next run removes it."));
  });
  signal.throwIfAborted();
  for (const one of settled) if (one.status === "rejected") throw one.reason;
  return { trials, findings: [...findings, ...trials.flatMap(findingsOf)] };
}

async function cleanUpRun(
  other: OtherRun,
  own: Run,
  trying: TrialOptions,
  context: TrialContext,
): Promise<CheckResult[]> {
  const { source, removal } = context;
  const { client } = source;
  const { name, namespace, objects } = other;
  const say = about("run", `${namespace}/${name}`);
  trying.tell(`Found ${name} in namespace ${namespace}. If that run has ended, what it left is removed.`);
  try {
    const signal = withTimeout(3 * LEASE_SECONDS * 1000, context.signal);
    if (!(await hasEnded(client, other, own, signal))) return [say("volumes", "note", "It is still going.")];
    const remains = await removeAll(other, objects, { ...removal, signal: context.signal });
    context.signal.throwIfAborted();
    if (remains) {
      const { message, remedy } = await whyLeft(source, remains);
      return [say("volumes", "warning", message, remedy)];
    }
    await client.delete(kinds.Lease, { name, namespace });
    return [say("volumes", "note", "It has ended, and what it left is removed.")];
  } catch (error) {
    return [say("volumes", "warning", `What it left could not be removed: ${messageOf(error)}`)];
  }
}

function findingsOf({ storageClass, steps }: Trial): CheckResult[] {
  const say = about("StorageClass", storageClass);
  const failed = steps.filter(({ result }) => result === "failed");
  if (failed[0]) return failed.map((one) => say("volumes", "error", `${one.step}: ${one.message}`, one.remedy));
  const [first] = steps;
  if (first?.result !== "passed") return [say("volumes", "unseen", `It was not tried: ${first?.message}.`)];
  const passed = steps.filter(({ result }) => result === "passed").map(({ step }) => step);
  return [say("volumes", "ok", passed.join(", "))];
}
