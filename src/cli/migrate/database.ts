import type { Command } from "commander";
import type { Connection } from "../../cluster/connection.ts";
import { describeDatabase } from "../../migrate/common/database-url.ts";
import { summarise } from "../../migrate/common/inventory.ts";
import { Journal } from "../../migrate/common/journal.ts";
import type { WithLinstor } from "../../migrate/common/run.ts";
import { findInstallation, type Installation, isV1, readSetup, titleOf } from "../../migrate/database/installation.ts";
import { Mover } from "../../migrate/database/move.ts";
import { type Move, planMove } from "../../migrate/database/plan.ts";
import { hasPolicy, installPolicy } from "../../migrate/database/policy.ts";
import { requireOwnLinstor, v1Linstor } from "../../migrate/v1/live.ts";
import { connected, withConnectionFlags } from "../connection.ts";
import { type Progress, startProgress } from "../progress.ts";
import { agreed, refusal, runOf, type StepFlags, withStepFlags } from "./steps.ts";

type Flags = StepFlags & { rollBack?: boolean };

const POLICY_STEP = "Install an admission policy that refuses to point the controller at another database";

export function defineDatabase(program: Command): void {
  const command = program.command("database").description("move LINSTOR's database from etcd or SQL into Kubernetes");
  withStepFlags(withConnectionFlags(command), "zea-migrate-database")
    .option("--roll-back", "take back a move that was interrupted, instead of carrying it on")
    .action(async (flags: Flags) => {
      await connected(flags, (connection) => {
        const progress = startProgress(process.stdout);
        return moveDatabase(connection, progress, flags).finally(progress.idle);
      });
    });
}

async function moveDatabase(connection: Connection, progress: Progress, flags: Flags): Promise<void> {
  const { client, namespace } = connection;
  const journal = new Journal<Move>(flags.stateDir);
  const begun = await journal.read();
  if (flags.rollBack && !begun) throw new Error(`no move is under way in ${journal.directory}; check --state-dir`);
  const installation =
    begun?.installation ?? (await findInstallation(client, namespace, flags.namespace !== undefined));
  const { owner } = await readSetup(client, installation);
  const linstor: WithLinstor = isV1(installation)
    ? v1Linstor(client, owner, flags.linstorUrl)
    : (use) => connection.linstor(use);

  if (!begun && isV1(installation) && flags.linstorUrl) await requireOwnLinstor(client, owner, linstor);
  const plan = begun ? ({ is: "ready", move: begun } as const) : await planMove(client, installation, linstor);
  if (plan.is === "done") {
    progress.say(`${titleOf(installation.owner)} has its database in Kubernetes already.`);
    if (await hasPolicy(client, installation)) return;
    if (!(await agreed(progress, flags, [POLICY_STEP], "Nothing restarts."))) return;
    await installPolicy(client, installation);
    return progress.say("The policy is installed.");
  }
  if (plan.is === "blocked") throw refusal(plan.obstacles);
  const { before, url, image } = plan.move;
  progress.say(
    `${begun ? "Carrying on with" : "Found"} ${titleOf(installation.owner)}: LINSTOR ${before.version} on ${describeDatabase(url)}, with ${summarise(before)}.`,
  );
  const steps = flags.rollBack
    ? ["Point the controller at its old database, unless volumes have changed since", "Delete the import", "Start it"]
    : [
        "Stop the controller",
        `Export the database with ${image}, and save it in ${journal.directory}`,
        "Import it into Kubernetes, and check it",
        "Start the controller on it, and compare nodes, pools and volumes",
        POLICY_STEP,
      ];
  const caution =
    "Meanwhile attached volumes keep working, but none can be created, attached or detached. Pause Helm and GitOps tools.\nThe old database is only read. A failure is rolled back; after an interruption, run this again.";
  if (!(await agreed(progress, flags, steps, caution))) return;

  const outcome = await journal.locked(async () => {
    // Another process may have gone further while the question was open.
    const move = await journal.read();
    if (move?.id !== begun?.id) throw new Error(`another process has worked in ${journal.directory}; run this again`);
    const mover = new Mover(runOf(client, progress, flags), move ?? plan.move, journal, linstor);
    return flags.rollBack ? mover.rollBack("--roll-back was given") : mover.carryOut();
  });
  progress.idle();
  if (outcome.is !== (flags.rollBack ? "rolledBack" : "moved")) throw new Error(outcome.message);
  progress.say(outcome.message);
  if (outcome.is === "moved") progress.say(afterwards(installation));
}

function afterwards(installation: Installation): string {
  const source = isV1(installation)
    ? "Set operator.controller.dbConnectionURL=k8s in your Helm values or manifests, or their next run is refused."
    : "Remove the old database from your linstor.toml patch, in the cluster and in your manifests; the last patch, which overrides it, can then go too.";
  return `The database is in Kubernetes. From the first write on, the old one is out of date, so the API server refuses a way back to it.\n${source}`;
}
