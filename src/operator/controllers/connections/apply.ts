import { setImmediate } from "node:timers/promises";
import { allOf, met, unknown, unmet } from "../../../decide/findings.ts";
import { type ConnectionPlan, planningSteps } from "../../../decide/nodes/connections.ts";
import { reroutes } from "../../../decide/nodes/networks.ts";
import { LAST_APPLIED } from "../../../decide/properties.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import type { Next } from "../../../kube/queue.ts";
import type { NodeConnection } from "../../../linstor/model/objects.ts";
import { mapAtOnce } from "../../../runtime/at-once.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { counted, some } from "../../../runtime/model/words.ts";
import { type Context, perTerm } from "../../manager/context.ts";
import { writeProperties } from "../../manager/linstor/properties.ts";
import { describeProblems } from "../../manager/objects.ts";
import { writeStatus } from "../../manager/status.ts";
import { restartLeases } from "../restart-leases/leases.ts";
import { peersOf, wantedConnections } from "./plan.ts";

const PARALLEL_WRITES = 16;

/** The connections in LINSTOR, until they are read again. */
const lastRead = perTerm((): { stored?: NodeConnection[] | undefined; staleAt: number } => ({ staleAt: 0 }));

export async function reconcileConnections(context: Context): Promise<Next> {
  const { caches, linstor, options, clock, signal } = context;
  const known = lastRead(context);
  const { resources, errors } = wantedConnections(context);
  const report = async (finding: (name: string) => ConditionResult): Promise<void> => {
    for (const one of resources)
      await writeStatus(context, caches.connections, one, { Configured: finding(one.metadata.name) });
  };
  if (linstor.reach.is !== "up") {
    known.stored = undefined;
    if (linstor.reach.is === "down")
      await report(() => unknown("ControllerUnreachable", "the LINSTOR controller does not answer"));
    return "onChange";
  }
  if (errors.length > 0) {
    await report(() => unmet("Invalid", describeProblems(errors)));
    return "onChange";
  }

  try {
    if (!known.stored || clock.now() >= known.staleAt) {
      known.stored = await linstor.client.listNodeConnections({ signal });
      known.staleAt = clock.now() + options.resyncMs;
    }
  } catch (error) {
    await report(() => unknown("Error", messageOf(error)));
    return "retry";
  }
  const later = { afterMs: known.staleAt - clock.now() };
  if (resources.length === 0 && !known.stored.some(({ props }) => LAST_APPLIED in props)) return later;

  const plan = await withPauses(planningSteps(resources, peersOf(context), known.stored), signal);
  if (plan.writes.length > 0) known.stored = undefined;
  await restartLeases(context).announceRerouting(
    plan.writes.flatMap(({ a, b, difference }) => (reroutes(difference) ? [a, b] : [])),
  );
  const failures = await applyConnections(context, plan.writes);
  await report((name) => judge(plan, failures, name));
  return failures.length > 0 ? "retry" : later;
}

/** Lets the rest of the operator run between any two steps. */
export async function withPauses<T>(steps: Generator<void, T>, signal: AbortSignal): Promise<T> {
  let step = steps.next();
  for (; !step.done; step = steps.next()) await setImmediate(undefined, { signal });
  return step.value;
}

type Failure = { resources: string[]; message: string };

async function applyConnections(
  { linstor, log, signal }: Context,
  writes: ConnectionPlan["writes"],
): Promise<Failure[]> {
  const failures: Failure[] = [];
  await mapAtOnce(writes, PARALLEL_WRITES, async ({ a, b, difference, resources }) => {
    if (signal.aborted || linstor.reach.is !== "up") throw new Error("stopped before all connections were written");
    try {
      await writeProperties(difference, (change) => linstor.client.modifyNodeConnection(a, b, change, { signal }));
    } catch (error) {
      failures.push({ resources, message: `${a} and ${b}: ${messageOf(error)}` });
    }
  });
  if (writes.length > 0) log.info({ pairs: writes.length, failed: failures.length }, "wrote node connections");
  return failures;
}

function judge({ progress }: ConnectionPlan, failures: Failure[], name: string): ConditionResult {
  const { pairs = 0, waitingFor = [], missingInterfaces = [] } = progress.get(name) ?? {};
  const [missing, waiting] = [[...missingInterfaces], [...waitingFor]];
  const own = failures.filter(({ resources }) => resources.includes(name)).map(({ message }) => message);
  const problems = own.sort().map((message) => unmet("Error", message));
  if (missing.length > 0) {
    const remedy = "declare it in networkInterfaces, or create it with `linstor node interface create`";
    problems.push(unmet("InterfaceMissing", `a path needs the interface ${some(missing)}; ${remedy}`));
  }
  if (waiting.length > 0) problems.push(unmet("Waiting", `waiting for the satellite on ${some(waiting)}`));
  return allOf(problems, met(`in effect for ${counted(pairs, "pair")} of nodes`));
}
