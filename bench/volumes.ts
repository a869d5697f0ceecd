import type { Suite } from "./suite.ts";
import { backupRows } from "./volume-backup.ts";
import { startVolumeBed } from "./volume-bed.ts";
import { commandRows } from "./volume-commands.ts";
import { localRows, operatorRows, protectRows } from "./volume-programs.ts";

export const volumesSuite: Suite = {
  name: "volumes",
  peer: "",
  method:
    "10,000 volumes of three replicas and 5,000 pods on 100 nodes; real API server; a stand-in for LINSTOR with recorded answers; times are CPU time",
  async *run(bench) {
    const bed = await startVolumeBed(bench);
    try {
      yield* operatorRows(bench, bed, commandRows(bench, bed));
      yield* backupRows(bench, bed);
      yield* protectRows(bench, bed);
      yield* localRows(bench, bed);
    } finally {
      await bed.stop();
    }
  },
};
