import { isDeepStrictEqual } from "node:util";
import { allOf, met, unknown, unmet } from "../../../decide/findings.ts";
import { isOnline, isStopping } from "../../../decide/nodes/availability.ts";
import { judgeLoader, mountHint } from "../../../decide/nodes/loader.ts";
import { judgeConnection } from "../../../decide/nodes/registration.ts";
import { describeUnready, isReady, podAddresses } from "../../../decide/pods.ts";
import { poolSteps, type WantedPool } from "../../../decide/pools/pools.ts";
import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { counted } from "../../../runtime/model/words.ts";
import type { Context } from "../../manager/context.ts";
import type { NodeState } from "../../manager/linstor/view.ts";
import { applyNode } from "./apply.ts";
import { keptInterfaces } from "./interfaces.ts";
import { interfacesOf, planNode, type Subject, wantedNode } from "./plan.ts";
import { runPoolStep } from "./pools/apply.ts";
import type { ConnectedSatellite } from "./pools/site.ts";

/** `retry` says that looking again soon may find something new, although no event will say so. */
export type Registration = { available: ConditionResult; configured: ConditionResult; retry: boolean };

/** What is remembered of a node from one pass to the next. Losing it costs at most a request. */
export type LastPass = { podUid?: string | undefined; redialedAt?: number; retrying?: boolean };

const NOT_CONNECTED = unknown("Waiting", "pools are set up once the satellite is ready and connected");
const REDIAL_GAP_MS = 5_000;
/** To register a pool, to set its properties, and to see both done. */
const POOL_PASSES = 3;

/** Brings one node, its addresses, its properties and its pools in LINSTOR into line with its satellite. */
export async function register(context: Context, subject: Subject, last: LastPass): Promise<Registration> {
  const { linstor } = context;
  const { satellite, pod } = subject;
  const { name } = satellite.metadata;
  const wanted = wantedNode(context, subject);
  const { interfaces, declared } = wanted;
  const problems: ConditionResult[] = [];
  const attempt = async (write: () => Promise<unknown>): Promise<NodeState | undefined> => {
    await write().catch((error: unknown) => problems.push(unmet("Error", messageOf(error))));
    return linstor.reread(name);
  };

  // What LINSTOR said about the last pod says nothing about this one.
  const newPod = interfaces !== undefined && last.podUid !== undefined && last.podUid !== pod?.metadata.uid;
  let state = last.retrying || newPod ? await linstor.reread(name) : linstor.node(name);
  if (interfaces) last.podUid = pod?.metadata.uid;

  const sync = async (kept?: string[]): Promise<void> => {
    const actions = planNode(wanted, state?.node, kept);
    const spelling = state?.node.name ?? name;
    if (actions.length > 0) state = await attempt(() => applyNode(context, spelling, interfaces ?? [], actions));
  };
  if (!state && interfaces && isStaying(context, name)) await sync();
  const kept = state && interfaces && (await keptInterfaces(context, state, interfaces, declared));
  if (state) await sync(kept?.names);

  const hostNames = [name, ...(pod ? [pod.metadata.name] : [])];
  const connection = state && judgeConnection(state.node, hostNames);
  const sinceRedial = context.clock.now() - (last.redialedAt ?? -Infinity);
  const stale = connection?.redial || (newPod && connection?.reason === "NotConnected");
  if (interfaces && stale && sinceRedial > REDIAL_GAP_MS) {
    last.redialedAt = context.clock.now();
    state = await attempt(() => linstor.client.reconnectNode(name, { signal: context.signal }));
  }

  const unregistered = unmet("NotRegistered", problems[0]?.message ?? "the node is not registered in LINSTOR yet");
  const { status, reason, message } =
    judgePod(subject) ?? (state ? judgeConnection(state.node, hostNames) : unregistered);
  const available = { status, reason, message };
  problems.push(...(declared?.waiting.map(({ finding }) => finding) ?? []), ...(kept?.problems ?? []));
  if (!wanted.pools)
    problems.push(unknown("Invalid", "pools and properties are left as they are until the satellite can be applied"));
  else if (state && pod && interfaces && available.status === "True") {
    const target = { satellite, pod, podIsCurrent: subject.podIsCurrent };
    problems.push(...(await configurePools(context, target, wanted.pools, state)));
  } else problems.push(NOT_CONNECTED);

  const pools = counted(satellite.spec?.storagePools?.length ?? 0, "pool");
  const notes = problems.filter(({ status }) => status === "True").map(({ message }) => message);
  const summary = [`the node's properties are set, and it has ${pools}`, ...notes].join("\n");
  const configured = allOf(problems, met(summary, notes.length > 0 ? "HasWarnings" : undefined));
  const failed = problems.some(({ status }) => status === "False");
  // Reading the pools again also updates the node, and no listener is called for that.
  const overtaken = !isDeepStrictEqual(state?.node, linstor.node(name)?.node);
  const retry = failed || overtaken || (interfaces !== undefined && available.status !== "True");
  return { available, configured, retry };
}

/** A DaemonSet that a removal has just deleted can still start one more pod, which must not bring the node back. */
function isStaying({ caches }: Context, name: string): boolean {
  const satellite = caches.satellites.get(name);
  return satellite !== undefined && !isStopping(satellite);
}

/** Why the pod cannot be registered, if it cannot. */
export function judgePod(subject: Subject): ConditionResult | undefined {
  const { pod, satellite } = subject;
  if (!pod) return unmet("PodNotReady", "waiting for the satellite's pod");
  if (!isReady(pod)) return judgeLoader(pod) ?? unmet("PodNotReady", describeUnready(pod) + mountHint(pod));
  if (interfacesOf(subject)) return undefined;
  const has = podAddresses(pod).join(" and ") || "no address";
  const allowed = satellite.spec?.ipFamilies;
  return unmet("NoAddress", `pod ${pod.metadata.name} has ${has}, but ipFamilies allows only ${allowed}`);
}

async function configurePools(
  context: Context,
  target: ConnectedSatellite,
  wanted: WantedPool[],
  known: NodeState,
): Promise<ConditionResult[]> {
  const failed = new Map<string, ConditionResult>();
  let state: NodeState | undefined = known;
  for (let pass = 0; pass < POOL_PASSES && state; pass++) {
    let wrote = false;
    const notes: ConditionResult[] = [];
    for (const step of poolSteps(wanted, state.pools)) {
      const key = step.act === "unregister" ? step.pool.storage_pool_name : step.wanted.name;
      if (failed.has(key)) continue;
      const result = await runPoolStep(context, target, step);
      // A refusal is decided anew in each pass, since a removal may have lifted it.
      if (result.problem && (result.problem.status === "True" || step.act === "refuse")) notes.push(result.problem);
      else if (result.problem) failed.set(key, result.problem);
      wrote ||= result.wrote;
    }
    if (wrote) state = await context.linstor.reread(target.satellite.metadata.name);
    // What fails on a satellite that is going away says nothing about its pools.
    const pod = context.caches.pods.get(target.pod.metadata.name);
    if (!state || !isOnline(state.node) || !pod || !isReady(pod)) return [NOT_CONNECTED];
    if (!wrote) return [...failed.values(), ...notes];
  }
  return [...failed.values(), unmet("Waiting", "LINSTOR does not show the pools as they were written yet")];
}
