import * as z from "zod";
import { listByKey, text, texts } from "./fields.ts";

const time = z.string().meta({ format: "date-time" });

const remaining = z.object({
  name: z.string().describe("The LINSTOR resource, or `RESOURCE/SNAPSHOT`."),
  reason: z.string().describe("Why it is still on the node, in one CamelCase word."),
  message: z.string().describe("The same in full, with the remedy if there is one."),
  peers: texts("The other nodes that held a replica when the removal began. Absent if the node holds none itself."),
});

const removal = z.object({
  action: z.enum(["Evacuate", "Delete", "Lost"]).describe("What is done with the node's replicas."),
  cause: z
    .enum(["Requested", "SatelliteDeleted", "NotSelected", "MachineDeleted"])
    .describe("What started the removal."),
  phase: z
    .enum(["Waiting", "Blocked", "Preparing", "Evacuating", "Evacuated", "Stopping"])
    .describe(
      "`Waiting` for its turn, `Blocked` by what the conditions name, `Preparing` while workloads move, `Evacuating` while replicas do, `Evacuated`, or `Stopping` the satellite before the node leaves LINSTOR.",
    ),
  since: time.describe("When the removal began."),
  remaining: z.array(remaining).optional().describe("The volumes and snapshots that are still on the node."),
  moved: texts("The volumes whose replica has left the node since then."),
  confirmation: text("Set while the removal would lose data: the text that consents to just that loss."),
});

const restoration = z.object({
  time: time.describe("When the node was restored."),
  kept: texts("The volumes whose replica stays on the node."),
  moving: texts("The volumes whose replica will still leave, because LINSTOR cannot stop a move that has begun."),
  moved: texts("The volumes whose replica has left."),
});

export const satelliteRemovalStatus = {
  removal: removal.optional().describe("The removal that is under way."),
  restoration: restoration.optional().describe("What became of the replicas when the last removal was cancelled."),
  machine: text("The Cluster API Machine that carries the operator's hooks, as `NAMESPACE/NAME`."),
};

const entry = z.object({
  node: z.string().describe("The node's name."),
  reason: z.string().describe("Where it stands, in one CamelCase word."),
  message: z.string().describe("The same in full, with the remedy."),
});

export const clusterRemovals = listByKey("node", entry)
  .optional()
  .describe("The nodes that are being removed, are kept for their volumes, or are left offline in LINSTOR.");

export type Removal = z.input<typeof removal>;
export type Remaining = z.input<typeof remaining>;
export type Restoration = z.input<typeof restoration>;
