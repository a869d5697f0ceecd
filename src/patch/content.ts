import { measure } from "../api/limits.ts";
import { costOfValues, type Patch, PatchTextError, parsePatchText } from "../api/patch.ts";
import { memoize } from "../kube/model/memo.ts";
import { isRecord } from "../kube/model/object.ts";
import { YamlError } from "../kube/model/yaml.ts";
import { readJsonPatch, readStrategicPatch } from "./spelling.ts";

/** A user's patch, or one of Zea's own whose content is data already. */
export type PatchInput = Omit<Patch, "patch"> & { patch: string | Record<string, unknown> | readonly unknown[] };

export type Content =
  | { type: "strategic"; body: Record<string, unknown> }
  | { type: "json"; operations: readonly unknown[] }
  | { type: "invalid"; error: string };

export function contentOf({ patch }: PatchInput): Content {
  if (typeof patch === "string") return read(patch);
  return isRecord(patch) ? { type: "strategic", body: patch } : { type: "json", operations: patch };
}

const read = memoize(
  (text): Content => {
    try {
      // kustomize reads the two forms with different YAML libraries, and neither quite as kubectl does.
      return parsePatchText(text).type === "json"
        ? { type: "json", operations: readJsonPatch(text) }
        : { type: "strategic", body: readStrategicPatch(text) };
    } catch (error) {
      if (error instanceof YamlError) return { type: "invalid", error: error.message };
      if (!(error instanceof PatchTextError)) throw error;
      return { type: "invalid", error: `${error.message}; ${error.remedy}` };
    }
  },
  (content) => costOfValues(measure(content)),
);
