import { Argument, Command } from "commander";
import { crds, protectCrds } from "../api/crds.ts";
import { LEGACY_LOCAL_DRIVER, LOCAL_DRIVER } from "../api/local-names.ts";
import { logicalVolumeCrd } from "../api/logical-volume.ts";
import { isError } from "../api/problem.ts";
import { counted } from "../runtime/model/words.ts";
import { version } from "../runtime/version.ts";
import { invoked, SCRIPTS } from "./completion.ts";
import { type FileProblem, formatFileProblem } from "./file-problem.ts";
import { DIAGNOSES, PROGRAMS } from "./invocation.ts";
import { readManifests } from "./manifests.ts";
import { namespaceOption } from "./namespace.ts";
import { endOnWriteError, type Format, formatObjects, formatOption } from "./output.ts";
import { preview } from "./preview.ts";
import { withPlainErrors } from "./program.ts";
import { printable } from "./terminal.ts";

type InputOptions = { filename: string[]; namespace: string };

/** Runs the command in `process.argv`, and sets the exit code. */
export async function runCommands(): Promise<void> {
  for (const stream of [process.stdout, process.stderr]) stream.on("error", endOnWriteError);

  const zea = withPlainErrors(new Command("zea"))
    .description("Storage for Kubernetes on the nodes' own disks.")
    .version(version);
  withInputs(zea.command("check")).description("validate manifests, without a cluster").action(check);
  withInputs(zea.command("render"))
    .description("print the objects that the operator would make, without a cluster")
    .addOption(formatOption())
    .action(render);
  zea
    .command("crds")
    .description("print the CustomResourceDefinitions")
    .option("--legacy", `give LogicalVolume the API group ${LEGACY_LOCAL_DRIVER}`)
    .addOption(formatOption())
    .action(printCrds);
  zea
    .command("completion")
    .description("print a script that makes a shell complete commands and flags")
    .addArgument(new Argument("<shell>").choices(Object.keys(SCRIPTS)))
    .action((shell: string) => void process.stdout.write(SCRIPTS[shell] ?? ""));
  // Only listed here: programs/zea.ts hands these over before any flag is read.
  for (const [name, description] of Object.entries({ ...DIAGNOSES, ...PROGRAMS }))
    zea.command(name).description(description);
  await invoked(zea).parseAsync();
}

function printCrds({ output, legacy }: { output: Format; legacy?: boolean }): void {
  const all = [...crds(), logicalVolumeCrd(legacy ? LEGACY_LOCAL_DRIVER : LOCAL_DRIVER), ...protectCrds()];
  process.stdout.write(formatObjects(all, output));
}

function withInputs(command: Command): Command {
  return command
    .requiredOption("-f, --filename <paths...>", "YAML or JSON files, directories, or - for standard input")
    .addOption(namespaceOption());
}

async function check({ filename, namespace }: InputOptions): Promise<void> {
  const read = await readManifests(filename);
  const { findings } = preview(read, namespace);
  const count = (severity: FileProblem["severity"]): string =>
    counted(findings.filter((finding) => finding.severity === severity).length, severity);
  const checkedOthers = read.snapshotClasses.length + read.local.length + (read.protections ?? 0);
  const checked = counted(read.manifests.length + read.refused.length + checkedOthers, "object");
  const others = read.others.length - checkedOthers;
  const passedOver = others > 0 ? `, passed over ${others} of other kinds` : "";
  const summary = `Checked ${checked}${passedOver}: ${count("error")}, ${count("warning")}.`;

  process.exitCode = findings.some(isError) ? 1 : 0;
  process.stdout.write(lines([...findings.map(formatFileProblem), summary]));
}

/** After an error nothing is printed, so that a pipe into `kubectl apply` never gets part of a cluster. */
async function render({ filename, namespace, output }: InputOptions & { output: Format }): Promise<void> {
  const { objects, findings, assumptions } = preview(await readManifests(filename), namespace);
  const failed = findings.some(isError);
  process.exitCode = failed ? 1 : 0;
  const notes = failed ? [] : assumptions.map((text) => `note: ${printable(text)}`);
  process.stderr.write(lines([...findings.map(formatFileProblem), ...notes]));
  if (!failed) process.stdout.write(formatObjects(objects, output));
}

function lines(texts: string[]): string {
  return texts.map((text) => `${text}\n`).join("");
}
