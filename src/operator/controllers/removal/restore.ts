/** A node that is not to be removed: whatever a removal did to it is undone, as far as LINSTOR can. */

import type { Restoration } from "../../../api/removal.ts";
import { withMoves } from "../../../decide/disruption/claims.ts";
import { outageBlockers } from "../../../decide/disruption/safety.ts";
import { met, unknown, unmet } from "../../../decide/findings.ts";
import { isReachable } from "../../../decide/nodes/availability.ts";
import { CONFIRMATION_PREFIX, keyFor, REQUEST_PREFIX, requestFor } from "../../../decide/removal/intent.ts";
import { describeMoves, followMoves, judgeRestore } from "../../../decide/removal/progress.ts";
import { layoutOf } from "../../../decide/volumes/replicas.ts";
import { timestamp } from "../../../kube/model/object.ts";
import type { Next } from "../../../kube/queue.ts";
import { SATELLITE_FINALIZER } from "../../../render/names.ts";
import { some } from "../../../runtime/model/words.ts";
import { claim } from "../rollout/claims.ts";
import { pollAgain, type RemovalContext, type RemovalSubject } from "./context.ts";
import { EVACUATING, readNode, setClosed } from "./linstor.ts";
import { amendAnnotation, setFinalizer } from "./metadata.ts";
import { nodesOut } from "./plan.ts";
import { clearMarks } from "./workloads.ts";

export async function keepNode(context: RemovalContext, subject: RemovalSubject): Promise<Next> {
  const { linstor, records, signal } = context;
  const { name, cluster, satellite, unwanted, machineDeleted } = subject;
  const request = requestFor(cluster, name);
  const { removal } = records.get(name);
  const deleted = satellite?.metadata.deletionTimestamp !== undefined;
  // A confirmation of data loss is valid only for the removal that it was given for.
  await amendAnnotation(context, cluster, CONFIRMATION_PREFIX, name);

  if (linstor.reach.is !== "up") {
    if (linstor.reach.is === "down" && (removal || request === "restore")) {
      const finding = unknown("ControllerUnreachable", "the node is restored once the LINSTOR controller answers");
      records.update(name, {
        removal: removal && { ...removal, phase: "Blocked" },
        findings: { SatelliteRestored: finding },
      });
    }
    return "onChange";
  }
  if (removal || request === "restore" || linstor.node(name)?.node.props[EVACUATING] !== undefined) {
    await context.exclusively(() => undo(context, subject, request === "restore"));
  } else {
    const { restoration } = records.get(name);
    if (restoration?.moving?.length) {
      const resources = await linstor.client.viewResources({ signal });
      publish(context, name, { ...restoration, ...followMoves(name, resources, restoration) });
    }
  }

  const node = linstor.node(name)?.node;
  if (node) await setClosed(context, node, machineDeleted);
  const byHand = `someone has started an evacuation in LINSTOR, and the operator leaves it be; \`zea node restore ${name}\` ends it`;
  const SatelliteEvacuated = satellite && node?.flags.includes("EVACUATE") ? unmet("StartedByHand", byHand) : undefined;
  records.update(name, { findings: { SatelliteEvacuated, ...(!deleted && { SatelliteDeleted: undefined }) } });

  const removes = (satellite?.spec?.deletionPolicy ?? "Retain") !== "Retain";
  const wouldResume = deleted || (removes && (unwanted || machineDeleted));
  if (request) await amendAnnotation(context, cluster, REQUEST_PREFIX, name, wouldResume ? "keep" : undefined);
  if (deleted && request === "keep") return recreateSatellite(context, subject);
  return records.get(name).restoration?.moving?.length ? pollAgain(context, "soon") : "onChange";
}

function publish({ records }: RemovalContext, name: string, restoration: Restoration): void {
  const message = describeMoves(name, restoration).join("\n");
  const SatelliteRestored = restoration.moving?.length ? unmet("InProgress", message) : met(message, "Completed");
  records.update(name, { removal: undefined, restoration, findings: { SatelliteRestored } });
}

/** Without being `asked`, only the operator's own evacuation is ended. The marks go last, so that any step can be redone. */
async function undo(context: RemovalContext, { name, satellite }: RemovalSubject, asked: boolean): Promise<void> {
  const { linstor, records, attempts, clock, log, signal } = context;
  const { removal, restoration } = records.get(name);
  const seen = await readNode(linstor.client, name, { signal });
  const ours = seen?.node.props[EVACUATING] !== undefined;
  const has = (flag: string): boolean => seen?.node.flags.includes(flag) ?? false;
  const restores = (has("EVACUATE") && (ours || asked)) || (has("EVICTED") && asked);
  if (restores) {
    await linstor.client.restoreNode(name, { signal });
    log.info({ node: name }, "restored a node");
  }
  if (ours || removal) await clearMarks(context, name);
  if (ours) await linstor.client.modifyNode(name, { delete_props: [EVACUATING] }, { signal });
  await linstor.reread(name);
  attempts.delete(name);

  if (!satellite) records.forget(name);
  else if (seen && (restores || (removal && removal.action !== "Lost"))) {
    publish(context, name, { time: timestamp(clock.date()), ...judgeRestore(name, seen.resources, removal) });
  } else if (restoration) publish(context, name, restoration);
  else records.update(name, { removal: undefined, findings: { SatelliteRestored: undefined } });
}

/** A deletion cannot be undone, so the LinstorSatellite is made anew. That restarts its pod, so it waits for a safe moment. */
async function recreateSatellite(
  context: RemovalContext,
  { name, satellite, unwanted }: RemovalSubject,
): Promise<Next> {
  const { caches, linstor, options, records, signal } = context;
  const wait = (message: string): void =>
    records.update(name, { findings: { SatelliteDeleted: unmet("Waiting", message) } });
  if (unwanted) {
    wait(
      `it is kept until the node qualifies again, or the annotation ${keyFor(REQUEST_PREFIX, name)} is taken off the cluster`,
    );
    return records.get(name).restoration?.moving?.length ? pollAgain(context, "soon") : "onChange";
  }
  const harm = async (): Promise<string | undefined> => {
    const seen = await readNode(linstor.client, name, { signal });
    if (!seen || !isReachable(seen.node)) return undefined;
    const layout = withMoves(layoutOf(seen.resources), caches.satellites.list());
    const blockers = outageBlockers(layout, name, nodesOut(context, name)).filter(
      ({ reason }) => reason !== "OnlyCopy",
    );
    return blockers.length > 0
      ? some(
          blockers.map(({ message }) => message),
          "\n",
        )
      : undefined;
  };
  return context.exclusively(async () => {
    // The claim is left to expire. By then, LINSTOR shows the restart.
    const why =
      (await harm()) ?? (await claim(context, `the new satellite of ${name}`, options.resyncMs)) ?? (await harm());
    if (why) {
      wait(`it is made anew, which restarts its pod, once that is safe:\n${why}`);
      return pollAgain(context, "soon");
    }
    if (satellite) await setFinalizer(context, caches.satellites, satellite, SATELLITE_FINALIZER, false);
    return "onChange";
  });
}
