/** `zea volumes resolve`. */
import { openRequestOf, parseRequest } from "../../api/integrity.ts";
import {
  generationOf,
  haveSplit,
  planResolution,
  type Resolution,
  splitNodes,
  userOf,
} from "../../decide/integrity/split.ts";
import { diskOf, diskSides, markedBytes, type Side, silence, type View } from "../../decide/integrity/view.ts";
import { sizeText } from "../../diagnose/words.ts";
import { Screen, shapeOf } from "../diagnose/screen.ts";
import { answerTo, type Ending, EXIT } from "../node/dialogue.ts";
import { lower } from "./command.ts";
import { followRequest, look, type Session, submit } from "./integrity-session.ts";

export type ResolveFlags = { keep?: string; snapshot: boolean };

function describe(view: View, side: Side) {
  const others = diskSides(view).filter((other) => haveSplit(side, other));
  return {
    node: side.node,
    disk: diskOf(side),
    inUseOn: userOf(view, side),
    changedBytes: Math.max(0, ...others.map((other) => markedBytes(side, other))),
    generation: generationOf(side),
    splitFrom: others.map(({ node }) => node),
  };
}

export async function resolve(session: Session, { keep: named, snapshot }: ResolveFlags): Promise<Ending> {
  const { flags, progress, report, volume } = session;
  const open = openRequestOf(volume) ?? "";
  const pending = parseRequest(open);
  if (typeof pending !== "string" && pending.action === "resolve") {
    // DRBD remembers the order to discard until it has connected, so the choice cannot be turned round.
    if (named && named !== pending.keep) throw new Error(`the data of ${pending.keep} is being kept already`);
    if (!flags.dryRun && (snapshot || !pending.snapshot)) return followRequest(session, open);
  }

  const view = await look(session, true);
  const sides = diskSides(view).map((side) => describe(view, side));
  Object.assign(report, { split: splitNodes(view) ?? [], sides, unseen: view.unseen });
  for (const [node, why] of Object.entries(view.unseen)) progress.say(`Nothing is known of ${node}: ${why}`);
  if (!splitNodes(view)) {
    if (
      silence(
        view,
        view.disks.map(({ node }) => node),
      )
    )
      return { code: EXIT.failed, message: "No split brain shows among the replicas that could be asked." };
    return { code: EXIT.done, message: "There is no split brain. Replicas that are apart can join without loss." };
  }
  const columns = ["NODE", "DISK", "IN USE ON", "CHANGED", "GENERATION", "SPLIT FROM"].map((title) => ({ title }));
  const rows = sides.map(({ node, disk, inUseOn = "-", changedBytes, generation, splitFrom }) => [
    node,
    disk,
    inUseOn,
    sizeText(changedBytes),
    generation,
    splitFrom.join(" ") || "-",
  ]);
  const table = new Screen({ ...shapeOf(), colour: false }).table(columns, rows).toString();
  progress.say(`${volume.metadata.name} has a split brain. CHANGED is what a side has written since.\n${table}`);

  const planFor = (node: string) => planResolution(view, node, snapshot);
  for (const node of named ? [named] : (splitNodes(view) ?? [])) {
    const plan = planFor(node);
    if (typeof plan !== "string") progress.say(`If you keep ${node}: ${plan.discard.map(fateOf).join(" ")}`);
    else if (!named) progress.say(`You cannot keep ${node} now: ${plan}.`);
  }
  // Typing the name is the consent.
  const asks = !flags.yes && !flags.dryRun;
  const keep = named ?? (asks ? lower(await answerTo("Type the name of the node to keep: ")) : "");
  if (!keep) return { code: EXIT.unconfirmed, message: "Nothing was changed. To choose a side, add --keep NODE." };
  const plan = planFor(keep);
  if (typeof plan === "string") throw new Error(plan);
  report.discard = plan.discard.map(({ side, snapshot }) => ({ node: side.node, snapshot: snapshot?.name }));
  return submit(session, plan.request, !named);
}

function fateOf({ side, snapshot }: Resolution["discard"][number]): string {
  const fate = snapshot ? `is first saved in the snapshot ${snapshot.name}` : "gets no snapshot, and is LOST FOR GOOD";
  return `${side.node} is overwritten. What it holds ${fate}.`;
}
