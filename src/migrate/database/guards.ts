/** Whether a move may begin, and whether its export is the database that it should be. */
import * as z from "zod";
import { isOlder, releaseOf } from "../../kube/model/release.ts";
import { some } from "../../runtime/model/words.ts";
import { backendOf, describeDatabase } from "../common/database-url.ts";
import { type Inventory, namesOf } from "../common/inventory.ts";
import type { ControllerSetup } from "./installation.ts";

const FIRST_WITH_TOOL = "1.24.0";
const FIRST_WITHOUT_ETCD = "1.34.0";

export function versionObstacle(url: string, version: string): string | undefined {
  const release = releaseOf(version);
  if (!release || isOlder(release, FIRST_WITH_TOOL)) {
    return `LINSTOR ${version} has no linstor-database, which came with ${FIRST_WITH_TOOL}; upgrade under the present operator first (Operator v1.10.9 has 1.26.2)`;
  }
  if (backendOf(url) !== "etcd" || isOlder(release, FIRST_WITHOUT_ETCD)) return undefined;
  return `LINSTOR ${version} cannot read etcd; go back to the image that last ran on this database, 1.33 at most`;
}

/** The move stops the controller's pod, and with it goes whatever is not in a lasting volume. */
export function sourceObstacle({
  url,
  pod,
  container,
}: Pick<ControllerSetup, "url" | "pod" | "container">): string | undefined {
  const fatal = "stopping its pod would destroy it; export it from the running pod by hand";
  if (url === "") return `the controller names no database, and so has one inside its container: ${fatal}`;
  if (backendOf(url) === "unknown") return "the database is neither etcd:// nor jdbc:, so LINSTOR cannot export it";
  if (describeDatabase(url) !== "h2" || /^jdbc:h2:(tcp|ssl):/i.test(url)) return undefined;
  const file = url.replace(/^jdbc:h2:(file:)?/i, "");
  const mount = (container.volumeMounts ?? [])
    .filter(({ mountPath }) => file.startsWith(mountPath.replace(/\/?$/, "/")))
    .sort((a, b) => b.mountPath.length - a.mountPath.length)[0];
  const volume = pod.volumes?.find(({ name }) => name === mount?.name);
  const lasts = volume?.hostPath ?? volume?.persistentVolumeClaim ?? volume?.nfs;
  return lasts ? undefined : `the H2 database is in no hostPath, claim or NFS volume: ${fatal}`;
}

const exportSchema = z.object({
  tables: z.array(z.object({ name: z.string(), data: z.array(z.record(z.string(), z.unknown())) })),
});

/** Gives the number of rows in each table, by the plural of its CRD. Throws unless all that was recorded is in it. */
export function checkExport(text: string, before: Inventory): Map<string, number> {
  let tables: z.output<typeof exportSchema>["tables"];
  try {
    tables = exportSchema.parse(JSON.parse(text)).tables;
  } catch {
    throw new Error("the export is not a whole LINSTOR database");
  }
  const absent = (kind: "node" | "volume", table: string, column: string): string[] => {
    const names = new Set(tables.find(({ name }) => name === table)?.data.map((row) => row[column]));
    return namesOf(before, kind).flatMap((name) => (names.has(name.toUpperCase()) ? [] : `${kind} ${name}`));
  };
  const missing = [
    ...absent("node", "NODES", "node_name"),
    ...absent("volume", "RESOURCE_DEFINITIONS", "resource_name"),
  ];
  if (missing.length > 0) throw new Error(`the export lacks ${some(missing)}, which the controller had`);
  return new Map(tables.map(({ name, data }) => [name.replaceAll("_", "").toLowerCase(), data.length]));
}
