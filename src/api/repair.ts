import * as z from "zod";
import { flag, integer, listByKey, text } from "./fields.ts";

/** On a claim: how many replicas its volume has, in place of its class's count. */
export const REPLICAS = "zea.piraeus.io/replicas";
/** On the LinstorCluster. Each new value asks for one round of moves that even out the pools. */
export const REBALANCE = "zea.piraeus.io/rebalance";

export const repair = z
  .object({
    enabled: flag(
      "Whether lost replicas and tie-breakers are replaced, and full pools shed replicas. Default: true, or false with an external controller.",
    ),
    after: text("How long a node may be down before its replicas are replaced. Default: `10m`."),
    afterDrain: text("The same for a node that is cordoned, drained or restarting. Default: six times `after`."),
    maxCopiesPerNode: integer("int32", "How many replicas are copied to or from one node at once. Default: 2.", 1),
    maxReplicas: integer(
      "int32",
      `The most replicas that a claim may ask for with the annotation \`${REPLICAS}\`. Default: 3, or its class's count if that is higher.`,
      1,
    ),
  })
  .optional()
  .describe("How volumes get the replicas that they should have.");

const entry = z.object({
  name: z.string().describe("The LINSTOR resource."),
  claim: text("Its claim, as `NAMESPACE/NAME`."),
  reason: z.string().describe("Where it stands, in one CamelCase word."),
  message: z.string().describe("The same in full."),
});

export const repairStatus = z
  .object({
    volumes: listByKey("name", entry)
      .optional()
      .describe("Volumes whose replicas are not yet as wanted: at most 100, the most endangered first."),
    rebalanced: text(`The last value of the annotation \`${REBALANCE}\` for which moves were planned.`),
  })
  .optional()
  .describe("Repairs, moves and changes of a replica count.");
