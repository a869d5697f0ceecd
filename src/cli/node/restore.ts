/** `zea node restore`. */
import { isBeingRemoved, requestFor } from "../../decide/removal/intent.ts";
import { describeMoves, judgeRestore } from "../../decide/removal/progress.ts";
import { currentCondition } from "../../kube/model/conditions.ts";
import { kinds } from "../../kube/resources.ts";
import { readNode } from "../../operator/controllers/removal/linstor.ts";
import { placeSatellite } from "../../render/placement.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Progress } from "../progress.ts";
import { type Choices, confirm, type Ending, EXIT, follow } from "./dialogue.ts";
import type { Session } from "./session.ts";

export async function restore(session: Session, choices: Choices, progress: Progress): Promise<Ending> {
  const { name, client } = session;
  const { cluster, satellite } = await session.objects();
  const node = await client.get(kinds.Node, { name });
  const placement = node && placeSatellite(cluster, node, satellite !== undefined);
  const obstacle = placement?.selected ? undefined : (placement?.message ?? `Node ${name} does not exist.`);
  const removal = satellite?.status?.removal;
  const removing = isBeingRemoved(cluster, name) || removal !== undefined;

  // A removal has to be stoppable while LINSTOR is down.
  const seen = await session
    .linstor((linstor) => readNode(linstor, name, {}))
    .catch((error: unknown) => (removing ? messageOf(error) : Promise.reject(error)));
  const flags =
    typeof seen === "object" ? seen.node.flags.filter((flag) => ["EVACUATE", "EVICTED"].includes(flag)) : [];
  if (!removing && flags.length === 0) {
    if (!satellite && obstacle) throw new Error(`${name} gets its satellite when it qualifies for one. ${obstacle}`);
    return { code: EXIT.done, message: `${name} is not being removed; there is nothing to restore.` };
  }

  progress.say(`Restoring ${name}${flags.length > 0 ? `, which LINSTOR has flagged ${flags.join(" and ")}` : ""}:`);
  const lines =
    typeof seen === "object"
      ? describeMoves(name, judgeRestore(name, seen.resources, removal))
      : [
          seen
            ? `LINSTOR cannot say which replicas it keeps: ${seen}`
            : "it has left LINSTOR, and comes back with no replica",
        ];
  if (satellite?.metadata.deletionTimestamp)
    lines.push("its LinstorSatellite was deleted and is made anew, so its pod restarts");
  if (obstacle)
    lines.push(`${satellite ? "its satellite is kept all the same" : "it gets no satellite yet"}: ${obstacle}`);
  for (const line of lines) progress.say(`  ${line}`);
  const ending = await confirm(choices);
  if (ending) return ending;
  await session.ask(cluster, "restore");

  return follow(progress, choices, async () => {
    const now = await session.objects();
    if (isBeingRemoved(now.cluster, name))
      return { code: EXIT.failed, message: `Someone has asked to remove ${name} again.` };
    const condition = (type: string) => now.satellite && currentCondition(now.satellite, type);
    if (requestFor(now.cluster, name) === "restore" || now.satellite?.status?.removal)
      return condition("SatelliteRestored")?.message ?? "waiting for the operator";
    if (!node || (obstacle && !now.satellite))
      return { code: EXIT.done, message: `${name} gets its satellite when it qualifies for one.` };
    if (now.satellite?.metadata.deletionTimestamp && !obstacle)
      return condition("SatelliteDeleted")?.message ?? "waiting for the satellite to be made anew";
    if (condition("Available")?.status !== "True")
      return condition("Available")?.message ?? "waiting for the satellite";
    const { restoration } = now.satellite?.status ?? {};
    const outcome = restoration ? describeMoves(name, restoration) : [];
    return { code: EXIT.done, message: [`${name} is restored.`, ...outcome].join("\n  ") };
  });
}
