import type { KubeClient } from "../../kube/client.ts";
import { rowsOf } from "../common/stored-database.ts";
import { sha256 } from "./tool.ts";

/** The columns that say which volumes exist, where, and how large. A controller that merely starts changes none. */
const VOLUME_COLUMNS = { resourcedefinitions: [], resources: [], volumedefinitions: ["vlm_size"] };

/** Changes with the first write to the Kubernetes database that going back to the old one would lose. */
export async function volumesDigest(client: KubeClient): Promise<string> {
  const rows = await rowsOf(client, Object.keys(VOLUME_COLUMNS));
  const lines = Object.entries(VOLUME_COLUMNS).flatMap(([table, columns]) =>
    (rows.get(table) ?? []).map(({ spec }) => {
      const row = spec as Record<string, unknown>;
      return [table, row.uuid, ...columns.map((column) => row[column])].join(" ");
    }),
  );
  return sha256(lines.sort().join("\n"));
}
