// Fields that several kinds share. Rules that a CRD cannot express are in rules/: zod's refine() would vanish silently.
import * as z from "zod";
import type { Named } from "../kube/model/object.ts";

export const group = "piraeus.io";
export const apiVersion = "piraeus.io/v1";
/** Of the kinds that Piraeus does not have. */
export const zeaGroup = "zea.piraeus.io";

/** An object of one of the four kinds as a user writes it, so defaults may be absent. */
export type Resource<Spec extends z.ZodType, Status extends z.ZodType> = Named & {
  spec?: z.input<Spec>;
  status?: z.input<Status>;
};

/** A column of `kubectl get`. With a priority it shows only under `-o wide`. */
export type Column = { name: string; type: "string" | "integer" | "date"; jsonPath: string; priority?: number };

/** All that the CRD, the validation and the reference page of one kind are made from. */
export type KindDefinition = {
  kind: string;
  plural: string;
  description: string;
  spec: z.ZodType;
  status: z.ZodType;
  columns: Column[];
  /** Of the kinds of `zea.piraeus.io`: it has no namespace, and no team gets a right to it. */
  forAdministrators?: boolean;
  /** CEL rules on the whole object. */
  rules?: { rule: string; message: string }[];
};

/** What the name of an object can be. */
export const NAME_PATTERN = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

export function conditionColumn(name: string, condition: string = name): Column {
  return { name, type: "string", jsonPath: `.status.conditions[?(@.type=='${condition}')].status` };
}

export function text(description: string): z.ZodOptional<z.ZodString> {
  return z.string().optional().describe(description);
}

export function texts(description: string): z.ZodOptional<z.ZodArray<z.ZodString>> {
  return z.array(z.string()).optional().describe(description);
}

export function flag(description: string): z.ZodOptional<z.ZodBoolean> {
  return z.boolean().optional().describe(description);
}

/** `z.int()` would put JavaScript's safe range into the CRD, which is narrower than int64. */
export function integer(format: "int32" | "int64", description: string, minimum?: number): z.ZodOptional<z.ZodNumber> {
  const number = minimum === undefined ? z.number() : z.number().min(minimum);
  return number.meta({ type: "integer", format }).optional().describe(description);
}

/** A list in which server-side apply lets each manager own its own entries. */
export function listByKey<Item extends z.ZodType>(key: string, item: Item): z.ZodArray<Item> {
  return z.array(item).meta({ "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key] });
}

const atomicList = { "x-kubernetes-list-type": "atomic" };
const atomicMap = { "x-kubernetes-map-type": "atomic" };

export function podTemplate(pods: string): z.ZodOptional<z.ZodType<Record<string, unknown>, Record<string, unknown>>> {
  return z
    .custom<Record<string, unknown>>()
    .meta({ type: "object", ...atomicMap, "x-kubernetes-preserve-unknown-fields": true })
    .optional()
    .describe(
      `Changes to ${pods}, written as a partial pod template with \`metadata\` and \`spec\`. It is applied as a strategic merge patch, so \`$patch: delete\` removes a list item and \`null\` removes a field.`,
    );
}

export const nodeSelector = z.record(z.string(), z.string()).optional();

const requirements = z
  .array(
    z.object({
      key: z.string().describe("The label or field to test."),
      operator: z.string().describe("One of `In`, `NotIn`, `Exists`, `DoesNotExist`, `Gt` and `Lt`."),
      values: z
        .array(z.string())
        .meta(atomicList)
        .optional()
        .describe("One or more values for `In` and `NotIn`, one whole number for `Gt` and `Lt`, otherwise none."),
    }),
  )
  .meta(atomicList)
  .optional();

export const nodeAffinity = z
  .object({
    nodeSelectorTerms: z
      .array(
        z
          .object({
            matchExpressions: requirements.describe("Tests of the node's labels, all of which must hold."),
            matchFields: requirements.describe("Tests of the node's `metadata.name`, all of which must hold."),
          })
          .meta(atomicMap),
      )
      .meta(atomicList)
      .describe("Alternatives: a node matches if it passes any one term. An empty term matches no node."),
  })
  .meta(atomicMap)
  .optional();

export const tolerations = z
  .array(
    z.object({
      key: text("The taint's key. Empty, with operator `Exists`, stands for every key."),
      operator: text("`Equal`, the default, compares `value` too. `Exists` accepts any value."),
      value: text("The taint's value, for operator `Equal`."),
      effect: text("`NoSchedule`, `PreferNoSchedule` or `NoExecute`. Empty stands for all three."),
      tolerationSeconds: integer("int64", "How long a pod stays on a node after a `NoExecute` taint appears."),
    }),
  )
  .meta(atomicList)
  .optional();

export const externalController = z
  .object({
    url: z
      .string()
      .min(3)
      .describe("The controller's address, such as `http://linstor.example.com:3370`. Separate several with commas."),
  })
  .optional();

const condition = z.object({
  type: z
    .string()
    .max(316)
    .meta({
      pattern:
        "^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$",
    })
    .describe("What the condition is about."),
  status: z
    .string()
    .meta({ enum: ["True", "False", "Unknown"] })
    .describe("Whether it holds."),
  reason: z
    .string()
    .min(1)
    .max(1024)
    .meta({ pattern: "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$" })
    .describe("The cause in one CamelCase word, for programs."),
  message: z.string().max(32768).describe("The cause in full, for people."),
  lastTransitionTime: z.string().meta({ format: "date-time" }).describe("When `status` last changed."),
  observedGeneration: integer("int64", "The `metadata.generation` that the operator was looking at.", 0),
});

export const conditions = listByKey("type", condition).optional();

/** The status fields that a cluster and a satellite both report. */
export const capacityFields = {
  availableCapacityBytes: integer("int64", "The total size of the storage pools, used or not, in bytes."),
  freeCapacityBytes: integer("int64", "The unused space in the storage pools, in bytes."),
  capacity: text("Used and total space, as `kubectl get` shows it."),
};
