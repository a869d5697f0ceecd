import type { Command } from "commander";
import type { Connection } from "../../cluster/connection.ts";
import type { ApplyMode } from "../../diagnose/plan/apply.ts";
import { describeEdit } from "../../diagnose/plan/diff.ts";
import { NOTHING, type Plan, planOf, type Remark } from "../../diagnose/plan/report.ts";
import { some } from "../../runtime/model/words.ts";
import { connected } from "../connection.ts";
import { type FileProblem, formatFileProblem } from "../file-problem.ts";
import { displayName } from "../files.ts";
import { type DiagnoseFlags, EXIT, present, withDiagnoseFlags } from "./command.ts";
import { LiveCluster } from "./plan-cluster.ts";
import { applyFiles, type Deletion, deletionFlag, type Files, readFiles } from "./plan-files.ts";
import { localFormats } from "./plan-local.ts";
import { drawPlan } from "./plan-screen.ts";

type Flags = DiagnoseFlags & ApplyMode & { filename?: string[]; delete?: Deletion[]; verbose?: boolean };

const remarkOf = (finding: FileProblem): Remark => ({ severity: finding.severity, text: formatFileProblem(finding) });
const refuses = ({ severity }: Pick<Remark, "severity">): boolean => severity === "error";

export function definePlan(program: Command): void {
  const command = program
    .command("plan")
    .description("Show what applying files, or deleting objects, would do to the cluster. It changes nothing.")
    .option("-f, --filename <path>", "a file, a directory or -; may be repeated", (path, earlier: string[] = []) => [
      ...earlier,
      path,
    ])
    .option("--delete <kind/name>", "plan the deletion of this object; may be repeated", deletionFlag)
    .option("--server-side", "as `kubectl apply --server-side`")
    .option("--field-manager <name>", "with --server-side: who applies; default kubectl")
    .option("--force-conflicts", "with --server-side: take over fields that others have set")
    .option("--verbose", "shorten no list");
  withDiagnoseFlags(command).action(async (flags: Flags) => {
    if (!flags.filename && !flags.delete)
      throw new Error("there is nothing to plan; give -f FILE or --delete KIND/NAME");
    if (!flags.serverSide && (flags.fieldManager || flags.forceConflicts))
      throw new Error("--field-manager and --force-conflicts need --server-side");
    const files = await readFiles(flags.filename ?? []);
    if (files.objects.length + files.findings.length === 0 && !flags.delete)
      throw new Error(`there is no object in ${flags.filename?.map(displayName).join(", ")}`);
    const plan =
      files.objects.length === 0 && files.findings.some(refuses)
        ? planOf(NOTHING, { findings: files.findings.map(remarkOf), applied: [], notes: [], unseen: [] })
        : await connected(flags, (connection) => makePlan(connection, files, flags));
    present(flags, plan, plan.changes, (screen) => drawPlan(screen, plan, flags.verbose === true));
    if (plan.findings.some(refuses)) process.exitCode = EXIT.failed;
  });
}

async function makePlan(connection: Connection, files: Files, flags: Flags): Promise<Plan> {
  const { client, namespace } = connection;
  const live = new LiveCluster(connection, flags.requestTimeout);
  const place = { namespace, imageConfigMap: await live.findOperator() };
  const { edits, findings, passedOver, unseen } = await applyFiles(client, place, files, flags.delete ?? [], flags);
  const forecast = await live.forecast(edits);
  const local = await localFormats(
    connection,
    files.objects.map(({ object }) => object),
    unseen,
  );
  const notes = [...live.notes];
  if (passedOver.length > 0) notes.push(`Not planned, since the operator does not act on them: ${some(passedOver)}.`);
  if (edits.some(({ before, after }) => before?.kind === "LinstorCluster" && !after))
    notes.push(
      "A LinstorCluster goes only once none of its volumes is attached. LINSTOR's database and the data stay.",
    );
  const applied = edits.map(describeEdit);
  return planOf(
    { ...forecast, formats: [...forecast.formats, ...local] },
    { findings: findings.map(remarkOf), applied, notes, unseen: [...unseen, ...live.unseen] },
  );
}
