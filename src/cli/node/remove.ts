/** `zea node evacuate` and `zea node lost`. */
import type { Remaining } from "../../api/removal.ts";
import { isLoss, judgeRemoval, type Verdict } from "../../decide/removal.ts";
import { requestFor } from "../../decide/removal-intent.ts";
import { EVACUATION_ACTION, resourceBehind } from "../../decide/removal-workloads.ts";
import { conditionOf } from "../../kube/model/conditions.ts";
import { sight } from "../../operator/removal/linstor.ts";
import { listVolumes } from "../../operator/removal/workloads.ts";
import type { Progress } from "../progress.ts";
import { answerTo, type Choices, type Ending, EXIT, follow, hesitate } from "./dialogue.ts";
import type { Objects, Session } from "./session.ts";

type Action = "Evacuate" | "Lost";

export async function remove(session: Session, action: Action, choices: Choices, progress: Progress): Promise<Ending> {
  const { name } = session;
  const request = action === "Evacuate" ? "evacuate" : "lost";
  const before = await session.objects();
  const { cluster, satellite } = before;
  if (cluster.metadata.deletionTimestamp)
    throw new Error(`LinstorCluster ${cluster.metadata.name} is being deleted, and removes no node`);
  const verdict = await judge(session, before, action);
  if (!verdict && !satellite) {
    if (requestFor(cluster, name)) return { code: EXIT.done, message: `${name} has been removed already.` };
    throw new Error(`there is no satellite and no LINSTOR node named ${name}; see \`kubectl get linstorsatellites\``);
  }
  if (verdict?.step === "refuse" || verdict?.reason === "NodeOffline") throw new Error(verdict.message);

  for (const line of await plan(session, action, verdict?.remaining ?? [])) progress.say(line);
  const ending = verdict?.confirmation && !choices.dryRun ? await confirmLoss(name, choices) : await hesitate(choices);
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

async function judge(session: Session, { cluster }: Objects, action: Action): Promise<Verdict | undefined> {
  return session.linstor(async (linstor) => {
    const sighting = await sight(linstor, session.name, {});
    if (!sighting) return undefined;
    const offline = (await linstor.listNodes()).filter(({ connection_status }) => connection_status !== "ONLINE");
    const out = new Set([...(cluster.status?.rollout?.nodes ?? []), ...offline.map(({ name }) => name.toLowerCase())]);
    out.delete(session.name);
    return judgeRemoval({ ...sighting, action, out, attached: new Set(), stopped: false, confirmation: undefined });
  });
}

async function plan(session: Session, action: Action, remaining: Remaining[]): Promise<string[]> {
  const { name } = session;
  const volumes = new Map(
    (remaining.length > 0 ? await listVolumes(session) : []).map((one) => [resourceBehind(one), one]),
  );
  const lines = remaining.map((one) => {
    const volume = volumes.get(one.name);
    const claim = volume?.spec?.claimRef;
    const suffix = claim ? ` (claim ${claim.namespace}/${claim.name})` : "";
    const deleted =
      action === "Evacuate" && one.peers && volume?.metadata.annotations?.[EVACUATION_ACTION] === "Delete";
    if (deleted) return `  DELETED: ${one.name} and its claim, as its annotation ${EVACUATION_ACTION} asks${suffix}`;
    const loss = one.reason === "UnprovenCopy" ? "MAY BE LOST: " : "LOST FOR GOOD: ";
    return `  ${isLoss(one) ? loss : ""}${one.message}${suffix}`;
  });
  const verb = action === "Evacuate" ? "Evacuating" : "Giving up";
  return [
    lines.length > 0 ? `${verb} ${name}:` : `${name} holds no volume and no snapshot.`,
    ...lines,
    `Then its satellite is stopped, and it leaves LINSTOR. Nothing on its disks is erased by that.`,
  ];
}

/** `--yes` is not enough here: data is lost only on the word of someone who names the node. */
async function confirmLoss(name: string, { yes, acceptLoss }: Choices): Promise<Ending | undefined> {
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
