import { crds, kinds, schemaOf } from "../api/crds.ts";
import { group } from "../api/fields.ts";
import { formatPath } from "../api/problem.ts";
import { conform } from "../api/structure.ts";
import { type KubeClient, unlessAbsent } from "../kube/client.ts";
import { clusterScoped } from "../kube/resources.ts";
import { keep } from "../render/kept.ts";

/**
 * Installs or updates the piraeus.io CRDs, and gives their names. It writes none of them if a stored object has a field
 * that they lack: the API server would drop that field without a word.
 */
export async function applyCrds(client: KubeClient, manager: string): Promise<string[]> {
  const lost = await unknownFields(client);
  if (lost.length > 0) {
    throw new Error(
      [
        "changed no CRD, because these fields would be lost:",
        ...lost.map((field) => `  ${field}`),
        "Remove them, or use a Zea that knows them. To keep the CRDs as they are, set the chart's replicated.applyCRDs to false.",
      ].join("\n"),
    );
  }
  const wanted = crds().map(keep);
  // A CRD that the server refuses should not leave the others at a different version.
  for (const dryRun of [true, false]) for (const crd of wanted) await client.apply(crd, { manager, dryRun });
  return wanted.map(({ metadata }) => metadata.name);
}

async function unknownFields(client: KubeClient): Promise<string[]> {
  const found: string[] = [];
  for (const definition of kinds) {
    const schema = schemaOf(definition).properties?.spec ?? {};
    const objects = await unlessAbsent(client.list(clusterScoped(`${group}/v1`, definition.kind)));
    for (const { metadata, spec } of objects ?? []) {
      for (const { path } of conform(spec ?? {}, schema, ["spec"]).unknownFields) {
        found.push(`${definition.kind}/${metadata.name}: ${formatPath(path)}`);
      }
    }
  }
  return found;
}
