import { isError } from "../../api/problem.ts";
import type { Connection } from "../../cluster/connection.ts";
import { type Conversion, convert } from "../../migrate/v1/convert.ts";
import { V1_KINDS } from "../../migrate/v1/kinds.ts";
import { clusterContextOf, listV1, type V1Object } from "../../migrate/v1/live.ts";
import { DEFAULT_NAMESPACE } from "../../render/names.ts";
import type { FileProblem } from "../file-problem.ts";
import { displayName } from "../files.ts";
import { type Format, formatObjects } from "../output.ts";
import type { StepFlags } from "./steps.ts";
import { checkOutput, formatReport, readV1Files, type V1Files } from "./v1-report.ts";

export type Flags = StepFlags & {
  filename?: string[];
  output: Format;
  fromNamespace?: string;
  apply?: boolean;
  manifests?: string[];
};

const NONE = `no ${Object.values(V1_KINDS)
  .map(([kind]) => kind)
  .join(", ")} or older kind`;

/** False after an error, when nothing may be printed or applied. */
export function report({ objects, notes }: Conversion, namespace: string, files?: V1Files, checks = true): boolean {
  const findings: FileProblem[] = [...(files?.findings ?? [])];
  if (checks && ![...notes, ...findings].some(isError)) findings.push(...checkOutput(objects, namespace));
  process.stderr.write(formatReport(notes, findings, files?.origins));
  const sound = ![...notes, ...findings].some(isError);
  if (!sound) process.exitCode = 1;
  return sound;
}

export async function convertFiles(paths: string[], { namespace = DEFAULT_NAMESPACE, output }: Flags): Promise<void> {
  const files = await readV1Files(paths);
  if (files.origins.size === 0 && !files.findings.some(isError)) {
    const remedy = "for Helm values, give the output of `helm get manifest` or `helm template`";
    throw new Error(`${paths.map(displayName).join(", ")}: ${NONE} is here; ${remedy}`);
  }
  const conversion = convert([...files.origins.keys()], { namespace, storageClasses: files.storageClasses });
  if (report(conversion, namespace, files)) process.stdout.write(formatObjects(conversion.objects, output));
}

export async function readCluster({ client, namespace }: Connection, flags: Flags): Promise<[V1Object[], Conversion]> {
  const old = await listV1(client, flags.fromNamespace);
  if (old.length === 0) {
    const resume = "to carry on an interrupted --apply, give its --state-dir";
    throw new Error(`${NONE} is in this cluster; check the context and --from-namespace, or ${resume}`);
  }
  return [old, convert(old, await clusterContextOf(client, old, namespace))];
}

export async function convertCluster(connection: Connection, flags: Flags): Promise<void> {
  const [, conversion] = await readCluster(connection, flags);
  if (report(conversion, connection.namespace)) process.stdout.write(formatObjects(conversion.objects, flags.output));
}
