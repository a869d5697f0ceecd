/** A node that is not to be removed: whatever a removal did to it is undone, as far as LINSTOR can. */

import type { Restoration } from "../../../api/removal.ts";
import { withMoves } from "../../../decide/disruption/claims.ts";
import { outageBlockers } from "../../../decide/disruption/safety.ts";
import { met, unknown, unmet } from "../../../decide/findings.ts";
import { isReachable } from "../../../decide/nodes/availability.ts";
import { CONFIRMATION_PREFIX, keyFor, REQUEST_PREFIX, requestFor } from "../../../decide/removal/intent.ts";
import { describeMoves, followMoves, judgeRestore } from "../../../decide/removal/progress.ts";
import type { NodeContents } from "../../../decide/removal/step.ts";
import { layoutOf } from "../../../decide/volumes/replicas.ts";
import { timestamp } from "../../../kube/model/object.ts";
import type { Next } from "../../../kube/queue.ts";
import { SATELLITE_FINALIZER } from "../../../render/names.ts";
import { some } from "../../../runtime/model/words.ts";
import { claim } from "../rollout/claims.ts";
import { pollAgain, type RemovalContext, type RemovalState, type RemovalSubject } from "./context.ts";
import { EVACUATING, readNode, setClosed } from "./linstor.ts";
import { amendAnnotation, setFinalizer } from "./metadata.ts";
import { nodesOut } from "./plan.ts";
import type { NodeRecord } from "./records.ts";
import { clearMarks } from "./workloads.ts";

export async function keepNode(context: RemovalContext, subject: RemovalSubject): Promise<Next> {
  const { linstor, records, signal } = context;
  const { name, cluster, satellite, machineDeleted } = subject;
  const request = requestFor(cluster, name);
  const { removal } = records.get(name);
  const deleted = satellite?.metadata.deletionTimestamp !== undefined;
  // A confirmation of data loss is valid only for the removal that it was given for.
  await amendAnnotation(context, subject, CONFIRMATION_PREFIX);

  if (linstor.reach.is !== "up") {
    if (linstor.reach.is === "down" && (removal || request === "restore")) {
      const SatelliteRestored = unknown(
        "ControllerUnreachable",
        "the node is restored once the LINSTOR controller answers",
      );
      records.update(name, { removal: removal && { ...removal, phase: "Blocked" }, findings: { SatelliteRestored } });
    }
    return "onChange";
  }
  if (removal || request === "restore" || linstor.node(name)?.node.props[EVACUATING] !== undefined) {
    await context.exclusively(() => undo(context, subject, request === "restore"));
  } else {
    const { restoration } = records.get(name);
    const resources = restoration?.moving?.length && (await linstor.client.viewResources({ signal }));
    if (resources)
      records.update(name, recordOf(name, { ...restoration, ...followMoves(name, resources, restoration) }));
  }

  const node = linstor.node(name)?.node;
  if (node) await setClosed(context, node, machineDeleted);
  const byHand = `someone has started an evacuation in LINSTOR, and the operator leaves it be; \`zea node restore ${name}\` ends it`;
  const SatelliteEvacuated = satellite && node?.flags.includes("EVACUATE") ? unmet("StartedByHand", byHand) : undefined;
  records.update(name, { findings: { SatelliteEvacuated, ...(!deleted && { SatelliteDeleted: undefined }) } });

  if (request) await amendAnnotation(context, subject, REQUEST_PREFIX, wouldResume(subject) ? "keep" : undefined);
  if (deleted && request === "keep") {
    const why = subject.unwanted
      ? `it is kept until the node qualifies again, or the annotation ${keyFor(REQUEST_PREFIX, name)} is taken off the cluster`
      : await context.exclusively(() => recreateSatellite(context, subject));
    if (why) records.update(name, { findings: { SatelliteDeleted: unmet("Waiting", why) } });
    if (!subject.unwanted) return why ? pollAgain(context, "soon") : "onChange";
  }
  return records.get(name).restoration?.moving?.length ? pollAgain(context, "soon") : "onChange";
}

/** Whether the removal would begin again if the request to keep the node were gone. */
function wouldResume({ satellite, unwanted, machineDeleted }: RemovalSubject): boolean {
  const removes = (satellite?.spec?.deletionPolicy ?? "Retain") !== "Retain";
  return satellite?.metadata.deletionTimestamp !== undefined || (removes && (unwanted || machineDeleted));
}

function recordOf(name: string, restoration: Restoration | undefined): Partial<NodeRecord> {
  const message = describeMoves(name, restoration ?? {}).join("\n");
  const finding = restoration?.moving?.length ? unmet("InProgress", message) : met(message, "Completed");
  return { removal: undefined, restoration, findings: { SatelliteRestored: restoration && finding } };
}

/** Without being `asked`, only the operator's own evacuation is ended. */
function planUndo({ records, clock }: RemovalState, name: string, seen: NodeContents | undefined, asked: boolean) {
  const { removal, restoration } = records.get(name);
  const ours = seen?.node.props[EVACUATING] !== undefined;
  const has = (flag: string): boolean => seen?.node.flags.includes(flag) ?? false;
  const restores = (has("EVACUATE") && (ours || asked)) || (has("EVICTED") && asked);
  const isNew = seen && (restores || (removal && removal.action !== "Lost"));
  const result = isNew
    ? { time: timestamp(clock.date()), ...judgeRestore(name, seen.resources, removal) }
    : restoration;
  return { ours, restores, hasMarks: ours || removal !== undefined, record: recordOf(name, result) };
}

/** The marks go last, so that any step can be redone. */
async function undo(context: RemovalContext, { name, satellite }: RemovalSubject, asked: boolean): Promise<void> {
  const { linstor, records, attempts, log, signal } = context;
  const plan = planUndo(context, name, await readNode(linstor.client, name, { signal }), asked);
  if (plan.restores) {
    await linstor.client.restoreNode(name, { signal });
    log.info({ node: name }, "restored a node");
  }
  if (plan.hasMarks) await clearMarks(context, name);
  if (plan.ours) await linstor.client.modifyNode(name, { delete_props: [EVACUATING] }, { signal });
  await linstor.reread(name);
  attempts.delete(name);
  if (satellite) records.update(name, plan.record);
  else records.forget(name);
}

/** Why the node's satellite may not restart now. */
function harmOfRestart(state: RemovalState, name: string, seen: NodeContents | undefined): string | undefined {
  if (!seen || !isReachable(seen.node)) return undefined;
  const layout = withMoves(layoutOf(seen.resources), state.caches.satellites.list());
  const blockers = outageBlockers(layout, name, nodesOut(state, name));
  const lines = blockers.flatMap(({ reason, message }) => (reason === "OnlyCopy" ? [] : message));
  return some(lines, "\n") || undefined;
}

/** A deletion cannot be undone, so the LinstorSatellite is made anew. Gives what the restart of its pod waits for. */
async function recreateSatellite(
  context: RemovalContext,
  { name, satellite }: RemovalSubject,
): Promise<string | undefined> {
  const { linstor, options, signal } = context;
  const harm = async () => harmOfRestart(context, name, await readNode(linstor.client, name, { signal }));
  // The claim is left to expire. By then, LINSTOR shows the restart.
  const why =
    (await harm()) ?? (await claim(context, `the new satellite of ${name}`, options.resyncMs)) ?? (await harm());
  if (!why && satellite) await setFinalizer(context, satellite, SATELLITE_FINALIZER, false);
  return why && `it is made anew, which restarts its pod, once that is safe:\n${why}`;
}
