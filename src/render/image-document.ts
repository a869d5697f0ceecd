/** One value of the image ConfigMap. */
import * as z from "zod";
import { LIMITS } from "../api/limits.ts";
import { patternOf } from "../api/pattern.ts";
import { error, type Problem, warning } from "../api/problem.ts";
import { isRecord } from "../kube/model/object.ts";
import { parseYaml, YamlError } from "../kube/model/yaml.ts";
import { quoted } from "../patch/failure.ts";
import { mapAt, mapsIn } from "./unstructured.ts";

/** Charts write `""` or nothing for what they do not set. */
function text(pattern: RegExp, what: string): z.ZodOptional<z.ZodNullable<z.ZodString>> {
  const must = `must be ${what}`;
  const string = z.string(`${must}, in quotes if it looks like a number`);
  return string.refine((value) => value === "" || pattern.test(value), must).nullish();
}

const path = text(/^[^\s@]+$/, "a registry or an image name");
const digest = text(/^[a-z0-9]+:[0-9a-f]+$/, "a digest such as sha256:0123...");
const EXPRESSION = "must be a regular expression in Go's syntax";

const match = z.strictObject({
  osImage: z.string(EXPRESSION).superRefine((source, context) => {
    const pattern = patternOf(source);
    if (pattern.fault !== undefined) context.addIssue(`${EXPRESSION}, but ${pattern.fault}`);
  }),
  image: path,
  digest,
  precompiled: z.boolean("must be true or false").nullish(),
});

const component = z.strictObject(
  {
    image: path,
    // A digest after the tag is how update bots pin an image.
    tag: text(/^\w[\w.-]{0,127}(@[a-z0-9]+:[0-9a-f]+)?$/, "an image tag"),
    digest,
    match: z.array(match, "must be a list").nullish(),
  },
  "must be a map with image and tag",
);

// As a Map, because `z.record` would let whatever stands under the key `__proto__` through unchecked.
const components = z.preprocess(
  (value) => (isRecord(value) ? new Map(Object.entries(value)) : value),
  z.map(z.string(), component, "must be a map").nullish(),
);

const document = z.strictObject(
  { base: path, components: components.optional() },
  "must be a map with base and components",
);

export type ImageDocument = { base?: string | null; components?: Record<string, z.input<typeof component>> | null };

const INVALID_IMAGES_REMEDY =
  "Correct it. Until then no workload is changed, so that none falls back to another version.";

/** Stops at the first expression past the limit, so that the rest are never compiled. */
function excessOfPatterns(value: unknown): string | undefined {
  let size = 0;
  for (const entry of Object.values(mapAt(value, "components") ?? {})) {
    for (const { osImage } of mapsIn(isRecord(entry) ? entry.match : undefined)) {
      size += typeof osImage === "string" ? patternOf(osImage).size : 0;
      if (size > LIMITS.patternsTogether)
        return `has expressions of more than ${LIMITS.patternsTogether} characters and instructions`;
    }
  }
  return undefined;
}

/** Reads the value under `key`. There is no document if there are errors. */
export function readImageDocument(key: string, source: string): { document?: ImageDocument; problems: Problem[] } {
  const at = ["data", key];
  const subject = `image document ${quoted(key)}`;
  let value: unknown;
  try {
    value = parseYaml(source) ?? {};
  } catch (failure) {
    if (!(failure instanceof YamlError)) throw failure;
    return { problems: [error(at, `${subject} is not YAML: ${failure.message}`, INVALID_IMAGES_REMEDY)] };
  }
  const excess = excessOfPatterns(value);
  if (excess) return { problems: [error(at, `${subject} ${excess}`, INVALID_IMAGES_REMEDY)] };
  // Piraeus passes over unknown fields, so they cannot be errors.
  const problems = (document.safeParse(value).error?.issues ?? []).map((issue) => {
    const field = issue.path.length > 0 ? `${quoted(issue.path.join("."))} in ${subject}` : subject;
    return issue.code === "unrecognized_keys"
      ? warning(at, `${field} has no field ${issue.keys.map(quoted).join(", ")}`, "Correct the name, or remove it.")
      : error(at, `${field} ${issue.message}`, INVALID_IMAGES_REMEDY);
  });
  if (!isRecord(value) || problems.some(({ severity }) => severity === "error")) return { problems };

  const read: ImageDocument = value;
  for (const [name, entry] of Object.entries(read.components ?? {})) {
    const field = `component ${quoted(name)} in ${subject}`;
    if (!entry.image && !entry.match?.length) {
      const remedy = "Give it an image as well, or set the tag in the cluster's spec.imageSource.";
      problems.push(warning(at, `${field} has no image, and is ignored`, remedy));
    } else if (entry.image && !entry.tag && !entry.digest) {
      problems.push(warning(at, `${field} has no tag, so "latest" would run`, "Give it a tag or a digest."));
    }
  }
  return { document: read, problems };
}
