/** `zea node evacuate` and `zea node lost`. */

import type { Remaining } from "../../api/removal.ts";
import { SATELLITES } from "../../cluster/kinds.ts";
import { listLogicalVolumes } from "../../cluster/logical-volumes.ts";
import { downNodesForRemoval } from "../../decide/nodes/availability.ts";
import { keyFor, REQUEST_PREFIX, requestFor } from "../../decide/removal/intent.ts";
import { isLoss, judgeRemoval, type Verdict } from "../../decide/removal/step.ts";
import { deletedByEvacuation, resourceBehind } from "../../decide/removal/workloads.ts";
import { claimOf, describeLocal, type LocalData, localDataOn } from "../../decide/volumes/local.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import type { PersistentVolume } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { readNode } from "../../operator/controllers/removal/linstor.ts";
import { planRemoval } from "../../operator/controllers/removal/plan.ts";
import { some } from "../../runtime/model/words.ts";
import type { Progress } from "../progress.ts";
import { answerTo, type Choices, confirm, type Ending, EXIT, follow } from "./dialogue.ts";
import type { Objects, Session } from "./session.ts";

type Action = "Evacuate" | "Lost";

/** `leaving` names the local volumes that are on their way to another node. */
export async function remove(
  session: Session,
  action: Action,
  choices: Choices,
  progress: Progress,
  leaving = new Set<string>(),
): Promise<Ending> {
  const { name } = session;
  const request = action === "Evacuate" ? "evacuate" : "lost";
  const before = await session.objects();
  const { cluster, satellite } = before;
  const annotations = { ...cluster.metadata.annotations, [keyFor(REQUEST_PREFIX, name)]: request };
  const asked = { ...cluster, metadata: { ...cluster.metadata, annotations } };
  const planned = planRemoval({ name, cluster: asked, satellite, placement: {}, removal: satellite?.status?.removal });
  if (planned.act === "wait") progress.say(`The removal has to wait: ${planned.why}.`);
  if (cluster.metadata.deletionTimestamp)
    throw new Error(`LinstorCluster ${cluster.metadata.name} is being deleted, and removes no node`);
  const persistents = await session.client.listLong(kinds.PersistentVolume);
  const local = localDataOn(name, persistents, await listLogicalVolumes(session.client, name)).filter(
    (one) => !leaving.has(one.name),
  );
  const verdict = await judge(session, before, action, deletedByEvacuation(persistents));
  if (!verdict && !satellite) {
    if (requestFor(cluster, name)) return { code: EXIT.done, message: `${name} has been removed already.` };
    const kept =
      local.length > 0 ? `. Its local data is an only copy, and stays: ${some(local.map(describeLocal))}` : "";
    throw new Error(
      `there is no satellite and no LINSTOR node named ${name}; see \`kubectl get linstorsatellites\`${kept}`,
    );
  }
  if (verdict?.step === "refuse" || verdict?.reason === "NodeOffline") throw new Error(verdict.message);

  for (const line of plan(name, action, verdict?.remaining ?? [], persistents, local)) progress.say(line);
  const losesData = verdict?.confirmation !== undefined || (action === "Lost" && local.length > 0);
  const ending = losesData && !choices.dryRun ? await confirmLoss(name, choices) : await confirm(choices);
  if (ending) return ending;
  await session.ask(cluster, request, verdict?.confirmation);

  const stale = standing(before, name)?.message;
  return follow(progress, choices, async () => {
    const now = await session.objects();
    if (requestFor(now.cluster, name) !== request) {
      const why = action === "Lost" ? `${name} has shown signs of life, or was restored` : `${name} was restored`;
      return { code: EXIT.failed, message: `The request has been withdrawn: ${why}.` };
    }
    if (!now.satellite && !(await session.linstor((linstor) => linstor.getNode(name))))
      return { code: EXIT.done, message: `${name} is removed, and stays so until \`zea node restore ${name}\`.` };
    const { reason, message = "waiting for the operator" } = standing(now, name) ?? {};
    if (reason !== "ConfirmationRequired" || message === stale || message.includes(`=${verdict?.confirmation}\``))
      return message;
    return { code: EXIT.unconfirmed, message: `The operator finds other data at stake than was shown:\n${message}` };
  });
}

async function judge(
  session: Session,
  { cluster }: Objects,
  action: Action,
  deleted: Set<string>,
): Promise<Verdict | undefined> {
  return session.linstor(async (linstor) => {
    const contents = await readNode(linstor, session.name, {});
    if (!contents) return undefined;
    const satellites = await session.client.list(SATELLITES);
    const out = downNodesForRemoval(session.name, action, { cluster, satellites, linstorNodes: contents.nodes });
    return judgeRemoval({
      ...contents,
      action,
      out,
      satellites,
      deleted,
      attached: new Set(),
      stopped: false,
      confirmation: undefined,
    });
  });
}

function plan(
  name: string,
  action: Action,
  remaining: Remaining[],
  persistents: PersistentVolume[],
  local: LocalData[],
): string[] {
  const claims = new Map(persistents.map((one) => [resourceBehind(one), claimOf(one)]));
  const replicated = remaining.map((one) => {
    const claim = claims.get(one.name);
    const loss = one.reason === "UnprovenCopy" ? "MAY BE LOST: " : "LOST FOR GOOD: ";
    return `  ${isLoss(one) ? loss : ""}${one.message}${claim ? ` (claim ${claim})` : ""}`;
  });
  const label = action === "Evacuate" ? "NOT MOVED" : "LOST WITH THE MACHINE";
  const lines = [
    ...replicated,
    ...local.map((one) => `  ${label}: ${name} holds the only copy of ${describeLocal(one)}`),
  ];
  const verb = action === "Evacuate" ? "Evacuating" : "Giving up";
  return [
    lines.length > 0 ? `${verb} ${name}:` : `${name} holds no volume and no snapshot.`,
    ...lines,
    `Then its satellite is stopped, and it leaves LINSTOR. Nothing on its disks is erased by that.`,
  ];
}

/** `--yes` is not enough here: the user has to name the node before data is lost. */
export async function confirmLoss(name: string, { yes, acceptLoss }: Choices): Promise<Ending | undefined> {
  const named = acceptLoss ?? (yes ? undefined : await answerTo("To lose this data, type the node's name: "));
  if (named === name) return undefined;
  return { code: EXIT.unconfirmed, message: `Nothing was changed. To lose this data, add --accept-loss ${name}.` };
}

function standing({ cluster, satellite }: Objects, name: string): { reason: string; message: string } | undefined {
  const open = ["SatelliteEvacuated", "SatelliteDeleted"]
    .map((wanted) => conditionOf(satellite, wanted))
    .find((condition) => condition && condition.status !== "True");
  return satellite
    ? open
    : cluster.status?.removals?.find(({ node, reason }) => node === name && reason !== "LeftOffline");
}
