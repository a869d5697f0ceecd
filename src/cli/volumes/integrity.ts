import { type Command, Option } from "commander";
import { resourceBehind } from "../../decide/removal/workloads.ts";
import { kinds } from "../../kube/resources.ts";
import type { Ending } from "../node/dialogue.ts";
import { CLAIM, defineOperation, lower, volumeNamed } from "./command.ts";
import type { Session } from "./integrity-session.ts";
import { resolve } from "./resolve.ts";
import { verify } from "./verify.ts";

/** Adds `resolve` and `verify` to `zea volumes`. */
export function defineIntegrity(volumes: Command): void {
  const define = <Own>(word: string, description: string, work: (session: Session, own: Own) => Promise<Ending>) =>
    defineOperation<Own>(volumes, word, description, async (run, name) => {
      const all = await run.connection.client.listLong(kinds.PersistentVolume);
      const volume = volumeNamed(all.filter(resourceBehind), name);
      Object.assign(run.report, { volume: volume.metadata.name, dryRun: Boolean(run.flags.dryRun) });
      return work({ ...run, volume }, run.flags);
    }).argument(...CLAIM);

  define("resolve", "Show both sides of a split brain, and keep the one that you choose.", resolve)
    .option("--keep <node>", "keep this node's data, and overwrite the other side", lower)
    .option("--no-snapshot", "do not save the other side in a snapshot first");
  define("verify", "Compare a volume's replicas block by block, and repair them on request.", verify)
    .option("--repair-from <node>", "overwrite the blocks that were found to differ with this node's", lower)
    .addOption(new Option("--cancel", "withdraw the request").conflicts("repairFrom"));
}
