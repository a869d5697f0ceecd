/** `zea recover`. */
import { isDeepStrictEqual } from "node:util";
import type { Connection } from "../../cluster/connection.ts";
import { giveBack, TimedOut } from "../../protect/recovery/give-back.ts";
import { survey } from "../../protect/recovery/survey.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { messageOf } from "../../runtime/errors.ts";
import { counted } from "../../runtime/model/words.ts";
import { Screen, shapeOf } from "../diagnose/screen.ts";
import { confirm, type Ending, EXIT } from "../node/dialogue.ts";
import type { OperationFlags } from "../operation.ts";
import type { Progress } from "../progress.ts";
import { draw, entryOf } from "./report.ts";

export type RecoverFlags = OperationFlags & { timeout: number; withoutNode?: string[] };

const VOLUMES_AT_ONCE = 4;

export async function recover(
  connection: Connection,
  names: string[],
  flags: RecoverFlags,
  progress: Progress,
  report: Record<string, unknown>,
): Promise<Ending> {
  const choice = { names, withoutNodes: flags.withoutNode ?? [] };
  progress.doing("reading the disks");
  const seen = await survey(connection, choice);
  const volumes = seen.planned.map((planned) => ({ planned, entry: entryOf(planned) }));
  const entries = volumes.map(({ entry }) => entry);
  Object.assign(report, { volumes: entries, notes: seen.notes, unseen: seen.unseen });
  progress.idle();
  // A question has to come after what it asks about, also beside JSON.
  const stream = flags.output !== "json" ? process.stdout : flags.yes || flags.dryRun ? undefined : process.stderr;
  stream?.write(draw(new Screen({ ...shapeOf(stream), connection: flags }), entries, seen).toString());

  const count = (state: string): number => entries.filter((entry) => entry.state === state).length;
  const left = [
    count("Refused") > 0 && `Refused ${counted(count("Refused"), "volume")}.`,
    seen.unseen.length > 0 && "Some disks were not seen.",
  ].filter(Boolean);
  const ending = (message: string, code: number = left.length > 0 ? EXIT.unconfirmed : EXIT.done): Ending => ({
    code,
    message: [message, ...left].join(" "),
  });
  const ready = volumes.filter(({ entry }) => entry.state === "Ready");
  if (ready.length === 0) return ending("There is nothing to give back.");
  progress.say(`${counted(ready.length, "volume")} can be given back.`);
  const declined = await confirm(flags);
  if (declined) return ending(declined.message, declined.code || undefined);
  if (!flags.yes && !isDeepStrictEqual((await survey(connection, choice)).planned, seen.planned))
    return ending("The disks or the cluster have changed meanwhile, so nothing was done. Run this again.", EXIT.failed);

  const failures: unknown[] = [];
  const warn = (text: string): void => {
    seen.notes.push(text);
    progress.say(text);
  };
  await mapAtOnce(ready, VOLUMES_AT_ONCE, async ({ planned, entry }) => {
    progress.doing(`giving back: ${count("Recovered")} of ${ready.length} done`);
    try {
      await giveBack({ connection, timeoutMs: flags.timeout, warn }, planned);
      entry.state = "Recovered";
    } catch (error) {
      failures.push(error);
      Object.assign(entry, { state: "Failed", message: messageOf(error) });
    }
    progress.say(`${entry.claim}: ${entry.message ?? "given back"}`);
  });
  const done = `Gave back ${counted(count("Recovered"), "volume")}.`;
  if (failures.length === 0) return ending(done);
  const code = failures.every((error) => error instanceof TimedOut) ? EXIT.timedOut : EXIT.failed;
  return ending(`${done} Run this again to go on with the other ${failures.length}.`, code);
}
