/** `zea volumes verify`. */
import { openRequestOf, parseRequest, recordOf, verifySettings } from "../../api/integrity.ts";
import {
  describeDifferences,
  obstacleTo,
  pairsOf,
  planRepair,
  refusalToVerify,
} from "../../decide/integrity/verify.ts";
import { sizeText } from "../../diagnose/words.ts";
import { type Ending, EXIT } from "../node/dialogue.ts";
import { followRequest, look, type Session, submit, writeRequest } from "./integrity-session.ts";

export type VerifyFlags = { repairFrom?: string; cancel?: boolean };

export async function verify(session: Session, { repairFrom: from, cancel }: VerifyFlags): Promise<Ending> {
  const { connection, flags, progress, report, volume } = session;
  const open = openRequestOf(volume);
  const parsed = parseRequest(open ?? "");
  const pending = typeof parsed === "string" ? undefined : parsed;
  if (pending?.action === "resolve") throw new Error("its split brain is being resolved; see `zea status`");
  if (cancel) {
    if (!open) return { code: EXIT.done, message: "There is no request. Scheduled runs follow spec.verify." };
    if (flags.dryRun) return { code: EXIT.done, message: "This was a dry run; the request would be withdrawn." };
    await writeRequest(session, null);
    return { code: EXIT.done, message: "The request is withdrawn. DRBD ends the slice or copy that it has begun." };
  }
  if (open && pending && !flags.dryRun) {
    if (!from || (pending.action === "repair" && pending.from === from)) return followRequest(session, open);
    throw new Error("another request for this volume is being carried out; wait for it, or use --cancel");
  }

  const view = await look(session, false);
  const refusal = refusalToVerify(view);
  if (refusal) throw new Error(refusal);
  const [record, obstacle] = [recordOf(volume), obstacleTo(view)];
  const { verified } = record;
  report.verified = verified;
  if (verified) progress.say(`Verified at ${verified.at}: ${describeDifferences(verified.differences)}.`);
  if (from) {
    if (obstacle) throw new Error(`it cannot be repaired now: ${obstacle}`);
    const request = { action: "repair", from, found: verified?.at ?? "" } as const;
    const copies = planRepair(view, record, request);
    if (typeof copies === "string") throw new Error(copies);
    const direct = copies.filter((one) => one.from.node === from);
    report.overwrite = direct.map(({ to, volume, bytes }) => ({ node: to.node, volume, bytes }));
    for (const { to, bytes } of direct)
      progress.say(`${sizeText(bytes)} on ${to.node} are OVERWRITTEN with the blocks of ${from}.`);
    progress.say("Then the volume is verified again.");
    return submit(session, request, false);
  }
  const { bytesPerSecond } = verifySettings((await connection.cluster())?.spec?.verify);
  const pairs = pairsOf(view).map(({ a, b, volume, sizeBytes }) => ({ nodes: [a.node, b.node], volume, sizeBytes }));
  Object.assign(report, { pairs, bytesPerSecond });
  for (const { nodes, sizeBytes } of pairs)
    progress.say(
      `${sizeText(sizeBytes)} on ${nodes.join(" and ")} are compared, at up to ${sizeText(bytesPerSecond)}/s.`,
    );
  if (obstacle) progress.say(`It begins by ${obstacle}.`);
  return submit(session, { action: "verify" }, true);
}
