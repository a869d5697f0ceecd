/** Shows where each volume stands: in the cluster's status and condition `Redundant`, on its claim, and as a metric. */
import { allOf, met, unmetBecause } from "../../../decide/findings.ts";
import type { Owner } from "../../../decide/repair/facts.ts";
import { isUnderWay, standingOf, type VolumePlan } from "../../../decide/repair/plan.ts";
import { claimOf } from "../../../decide/volumes/local.ts";
import type { Happening } from "../../../kube/events.ts";
import type { Named } from "../../../kube/model/object.ts";
import { type Context, perTerm } from "../../manager/context.ts";
import { ALL } from "../../manager/manager.ts";
import { clusterStatus } from "../../manager/status.ts";

const MAX_LISTED = 100;

/** By volume, the reason that its claim was last told. */
const told = perTerm(() => ({ reasons: new Map<string, string>() }));

export function tell({ events, signal }: Context, { claim, pv }: Owner, happening: Happening): void {
  events.record((claim ?? pv) as Named, happening, signal);
}

export function report(context: Context, plans: VolumePlan[], volumes: number, rebalanced: string | undefined): void {
  const standings = plans.flatMap((plan) => {
    const [standing, { volume, owner }] = [standingOf(plan), plan.survey];
    return standing
      ? [{ ...standing, name: volume.name, claim: claimOf(owner.pv), owner, lacks: Boolean(plan.lack) }]
      : [];
  });
  const before = told(context).reasons;
  told(context).reasons = new Map(standings.map(({ name, reason }) => [name, reason]));
  for (const { name, owner, reason, message, remedy } of standings) {
    if (before.get(name) === reason || (isUnderWay(reason) && reason !== "RepairPending")) continue;
    tell(context, owner, { type: "Warning", reason, message: `${message} ${remedy}` });
  }

  const lacking = standings.filter(({ lacks }) => lacks);
  const { lackingRedundancy } = context.metrics;
  lackingRedundancy.reset();
  lackingRedundancy.set({ reason: "Copying" }, 0);
  for (const { reason } of lacking) lackingRedundancy.inc({ reason });
  const findings = lacking
    .toSorted((a, b) => Number(isUnderWay(a.reason)) - Number(isUnderWay(b.reason)))
    .map((one) => unmetBecause(one, `${one.claim ?? one.name}: ${one.message}`));
  const listed = standings
    .slice(0, MAX_LISTED)
    .map(({ name, claim, reason, message }) => ({ name, claim, reason, message }));
  const repair = { ...(listed.length > 0 && { volumes: listed }), ...(rebalanced && { rebalanced }) };
  clusterStatus(context).set(ALL, "repair", {
    findings: {
      Redundant: volumes > 0 ? allOf(findings, met("no volume lacks a replica or a tie-breaker")) : undefined,
    },
    fields: { repair: Object.keys(repair).length > 0 ? repair : undefined },
  });
}
