import * as z from "zod";
import {
  conditionColumn,
  conditions,
  integer,
  type KindDefinition,
  nodeAffinity,
  nodeSelector,
  podTemplate,
  type Resource,
  texts,
} from "./fields.ts";
import { deletionPolicy, evacuationStrategy, satelliteFields } from "./satellite.ts";

const spec = z.object({
  nodeSelector: nodeSelector.describe(
    "Labels that a node must have for its satellite to get these settings. Default: every satellite. Where satellites run is decided by the LinstorCluster, not here.",
  ),
  nodeAffinity: nodeAffinity.describe("Like `nodeSelector`, with expressions. A node must pass both."),
  podTemplate: podTemplate("the satellite's pod"),
  ...satelliteFields,
  deletionPolicy: deletionPolicy.optional(),
  evacuationStrategy: evacuationStrategy.nullish(),
});

const status = z.object({
  conditions: conditions.describe("`Applied` says whether the settings have reached the matching satellites."),
  matched: integer("int64", "How many satellites the configuration applies to."),
  appliedTo: texts("The names of those satellites."),
});

export type LinstorSatelliteConfiguration = Resource<typeof spec, typeof status>;
export type ConfigurationSpec = z.input<typeof spec>;

export const configurationKind: KindDefinition = {
  kind: "LinstorSatelliteConfiguration",
  plural: "linstorsatelliteconfigurations",
  description:
    "Storage pools and other settings for the satellites on matching nodes. Several configurations are merged in the order of their names, and the later one wins.",
  spec: spec.optional().describe("Which satellites to configure, and how."),
  status: status.optional().describe("Where the configuration applies."),
  columns: [
    { name: "Selector", type: "string", jsonPath: ".spec.nodeSelector" },
    conditionColumn("Applied"),
    { name: "Matched", type: "integer", jsonPath: ".status.matched" },
    { name: "Satellites", type: "string", jsonPath: ".status.appliedTo", priority: 10 },
  ],
};
