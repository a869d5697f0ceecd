import * as z from "zod";
import { isRecord } from "../kube/model/object.ts";
import { readYaml, type YamlDocument, YamlError } from "../kube/model/yaml.ts";
import { flag, text } from "./fields.ts";
import type { Size } from "./limits.ts";

const patch = z.object({
  patch: z
    .string()
    .min(1)
    .describe("YAML or JSON text: an object is a strategic merge patch, a list is a JSON patch (RFC 6902)."),
  target: z
    .object({
      group: text("A regular expression that must match the whole API group."),
      version: text("A regular expression that must match the whole API version."),
      kind: text("A regular expression that must match the whole kind. Case matters."),
      name: text("A regular expression that must match the whole name, before a node's name is appended to it."),
      namespace: text("A regular expression for the namespace. Leave it out: the namespace is set after patching."),
      labelSelector: text("A selector on labels, written as for `kubectl get -l`."),
      annotationSelector: text("A selector on annotations, in the same syntax."),
    })
    .optional()
    .describe(
      "Which objects to patch. A JSON patch needs it; a strategic merge patch can rely on its own kind and name.",
    ),
  options: z
    .object({
      allowNameChange: flag("Give the object the name that the patch has."),
      allowKindChange: flag("Give the object the kind that the patch has."),
    })
    .optional()
    .describe("What a strategic merge patch may change beyond the object's content."),
});

export const patches = z.array(patch).optional();

export type Patch = z.input<typeof patch>;
export type PatchTarget = NonNullable<Patch["target"]>;

const operationNames = ["add", "remove", "replace", "move", "copy", "test"] as const;

export type JsonOperation = { op: (typeof operationNames)[number]; path: string; from?: string; value?: unknown };

export type ParsedPatch = { aliasedValues: number } & (
  | { type: "strategic"; body: Record<string, unknown>; kind: string; name: string }
  | { type: "json"; operations: JsonOperation[] }
);

/** What a memo is charged for a patch besides its text, which with aliases can stand for far more. */
export function costOfValues({ values }: Size): number {
  return values * 4;
}

/** The message never quotes the text, which may hold a secret. */
export class PatchTextError extends Error {
  override readonly name = "PatchTextError";
  readonly remedy: string;
  constructor(message: string, remedy: string) {
    super(message);
    this.remedy = remedy;
  }
}

/** Tells the two forms of a patch apart and checks their outline. Throws PatchTextError. */
export function parsePatchText(text: string): ParsedPatch {
  const [document, second] = documentsOf(text);
  if (second) throw new PatchTextError("the patch holds several YAML documents", "give each its own entry in patches");

  const { value: body, aliasedValues = 0 } = document ?? {};
  if (Array.isArray(body)) return { type: "json", operations: body.map(toOperation), aliasedValues };
  if (!isRecord(body)) {
    throw new PatchTextError(
      "the patch is neither an object nor a list",
      "write an object with kind and metadata.name, or a list of JSON patch operations",
    );
  }
  const name = isRecord(body.metadata) ? body.metadata.name : undefined;
  if (typeof body.kind === "string" && body.kind !== "" && typeof name === "string" && name !== "") {
    return { type: "strategic", body, kind: body.kind, name, aliasedValues };
  }
  throw Object.hasOwn(body, "op")
    ? new PatchTextError("the JSON patch is not a list", 'put "- " before each operation')
    : new PatchTextError("the strategic merge patch lacks kind or metadata.name", "add both, even if it has a target");
}

function documentsOf(text: string): YamlDocument[] {
  try {
    return readYaml(text);
  } catch (error) {
    if (!(error instanceof YamlError)) throw error;
    throw new PatchTextError(`the patch is not valid YAML at its ${error.message}`, "correct the text");
  }
}

function toOperation(item: unknown, index: number): JsonOperation {
  const which = `operation ${index + 1} of the JSON patch`;
  const op = isRecord(item) ? operationNames.find((name) => name === item.op) : undefined;
  if (!isRecord(item) || op === undefined) {
    throw new PatchTextError(`${which} has no known op`, `use one of ${operationNames.join(", ")}`);
  }
  for (const field of op === "move" || op === "copy" ? ["path", "from"] : ["path"]) {
    if (typeof item[field] !== "string") {
      throw new PatchTextError(`${which} has no ${field}`, `add one, such as ${field}: /metadata/labels/team`);
    }
  }
  return item as JsonOperation;
}
