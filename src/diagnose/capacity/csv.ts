import { stringify } from "csv-stringify/sync";
import type { CapacityReport } from "./report.ts";

export const GROUPINGS = ["pool", "namespace", "volume"] as const;
export type Grouping = (typeof GROUPINGS)[number];

const USAGE = "requestedBytes usedBytes footprintBytes snapshotBytes snapshotBytesEstimated";
const COLUMNS: Record<Grouping, string> = {
  pool: "node name kind type sharedSpace sizeBytes usedBytes promisedBytes overcommitment snapshotBytes percent forecast bytesPerDay fullAt",
  namespace: `namespace volumes ${USAGE} unmeasured`,
  volume: `namespace claim name kind storageClass ${USAGE} fileSystemBytes copies snapshots`,
};

/** The columns have the names of the JSON's fields. A figure that is not known is empty, and no text opens as a formula. */
export function capacityCsv(report: CapacityReport, by: Grouping): string {
  const pools = report.pools.map(({ forecast, ...pool }) => ({ ...pool, ...forecast, forecast: forecast.state }));
  return stringify({ pool: pools, namespace: report.namespaces, volume: report.volumes }[by], {
    header: true,
    columns: COLUMNS[by].split(" "),
    escape_formulas: true,
    cast: { boolean: String, number: (value) => ({ value: String(value), escape_formulas: false }) },
  });
}
