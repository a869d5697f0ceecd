/** What the subcommands of `zea volumes` share that ask the operator for something. */
import type { Command } from "commander";
import type { Connection } from "../../cluster/connection.ts";
import { claimOf } from "../../decide/volumes/local.ts";
import { nearest } from "../../kube/model/suggest.ts";
import type { PersistentVolume } from "../../kube/model/types.generated.ts";
import { some } from "../../runtime/model/words.ts";
import { asTyped } from "../invocation.ts";
import type { Ending } from "../node/dialogue.ts";
import { type OperationFlags, operate, withOperationFlags } from "../operation.ts";
import type { Progress } from "../progress.ts";

/** `report` is what `-o json` prints. */
export type Run<Own = unknown> = {
  connection: Connection;
  progress: Progress;
  report: Record<string, unknown>;
  flags: OperationFlags & Own;
};

export const CLAIM = ["<claim>", "NAMESPACE/NAME, or the name of a claim or a PersistentVolume"] as const;
export const lower = (text: string): string => text.toLowerCase();

export function defineOperation<Own>(
  volumes: Command,
  name: string,
  description: string,
  work: (run: Run<Own>, claim: string) => Promise<Ending>,
): Command {
  const more = `\nRun it again to go on watching. It takes -o and the connection flags of \`${asTyped("zea volumes")}\`.`;
  return withOperationFlags(volumes.command(name).description(description))
    .addHelpText("after", more)
    .action(function (this: Command) {
      const flags = this.optsWithGlobals<OperationFlags & Own>();
      return operate(flags, (connection, progress, report) =>
        work({ connection, progress, report, flags }, this.args[0] ?? ""),
      );
    });
}

/** By each volume's own `claimRef`, since anybody can write the name of another's volume into a claim. */
export function volumeNamed<T extends PersistentVolume>(among: T[], name: string, noun = "replicated volume"): T {
  const claims = (volumes: T[]): string[] => volumes.flatMap((pv) => claimOf(pv) ?? []);
  const [found, ...others] = among.filter(
    (pv) =>
      pv.metadata?.name === name ||
      (pv.status?.phase !== "Released" && [claimOf(pv), pv.spec?.claimRef?.name].includes(name)),
  );
  if (found && others.length === 0) return found;
  if (found) throw new Error(`${name} could be ${some(claims([found, ...others]))}; write NAMESPACE/NAME`);
  const near = nearest(name, claims(among));
  throw new Error(`no ${noun} has the claim ${name}; ${near ? `did you mean ${near}?` : "see `zea volumes`"}`);
}
