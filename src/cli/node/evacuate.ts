/** `zea node evacuate`: the node's local volumes, if their move is wanted, and then its replicas. */
import { homeOf } from "../../api/local-names.ts";
import { SATELLITES } from "../../cluster/kinds.ts";
import { listLogicalVolumes } from "../../cluster/logical-volumes.ts";
import { describeLocal, localDataOn } from "../../decide/volumes/local.ts";
import { kinds } from "../../kube/resources.ts";
import { counted } from "../../runtime/model/words.ts";
import type { Run } from "../volumes/command.ts";
import { carryOut } from "../volumes/local-move.ts";
import { describePlans, entryOf, planLocalMoves } from "../volumes/local-move-plan.ts";
import { answerTo, confirm, type Ending, EXIT } from "./dialogue.ts";
import { remove } from "./remove.ts";
import { Session } from "./session.ts";

export async function evacuate(run: Run<{ moveLocal?: boolean }>, name: string): Promise<Ending> {
  const { connection, flags, progress, report } = run;
  const { client } = connection;
  const session = new Session(name, connection);
  const all = await client.listLong(kinds.PersistentVolume);
  const local = all.filter((pv) => homeOf(pv) === name && pv.status?.phase === "Bound");
  const hasReplicas = async (): Promise<boolean> =>
    (await connection.cluster()) !== undefined && (await client.get(SATELLITES, { name })) !== undefined;

  const offer = `${name} has ${counted(local.length, "local volume")}`;
  const mayAsk = local.length > 0 && process.stdin.isTTY && !flags.yes && !flags.dryRun;
  const question = `${offer}. Plan a move for each? It restarts the volume's pods. [y/N] `;
  if (!(flags.moveLocal || (mayAsk && /^y(es)?$/i.test(await answerTo(question))))) {
    if (local.length > 0) progress.say(`${offer}. To move local volumes, add --move-local.`);
    return remove(session, "Evacuate", flags, progress);
  }
  if (!(await hasReplicas()) && local.length === 0 && !(await client.get(kinds.Node, { name }))) {
    throw new Error(`there is no node named ${name}; see \`kubectl get nodes\``);
  }

  const plans = await planLocalMoves(client, all, local);
  report.plan = plans.map(entryOf);
  for (const line of describePlans(plans)) progress.say(line);
  const movable = plans.filter(({ refusal }) => !refusal);
  const moved = movable.length > 0 ? ((await confirm(flags)) ?? (await carryOut(run, movable))) : undefined;
  if (moved && moved.code !== EXIT.done) return moved;

  const leaving = new Set(movable.map(({ pv }) => pv.metadata.name));
  const stuck = plans.length - movable.length;
  if (await hasReplicas()) {
    if (moved && !flags.dryRun) progress.say(moved.message);
    const ending = await remove(session, "Evacuate", flags, progress, leaving);
    if (ending.code !== EXIT.done || stuck === 0) return ending;
    return { code: EXIT.failed, message: `${ending.message}\n${counted(stuck, "local volume")} cannot be moved.` };
  }
  const left = localDataOn(name, all, await listLogicalVolumes(client, name)).filter((one) => !leaving.has(one.name));
  const lines = left.map((one) => `NOT MOVED: ${name} holds the only copy of ${describeLocal(one)}`);
  const message = [moved?.message ?? [], lines].flat().join("\n") || `${name} holds no volume and no snapshot.`;
  return { code: stuck > 0 ? EXIT.failed : EXIT.done, message };
}
