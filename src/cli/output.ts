import { Option } from "commander";
import { writeYaml } from "../kube/model/yaml.ts";
import { jsonText } from "./terminal.ts";

export type Format = "yaml" | "json";

export function formatOption(): Option {
  return new Option("-o, --output <format>", "YAML documents, or one JSON List")
    .choices(["yaml", "json"])
    .default("yaml");
}

/** Text that `kubectl apply -f -` reads back as `objects`. */
export function formatObjects(objects: readonly object[], format: Format): string {
  if (format === "yaml") return objects.map((object) => writeYaml(object)).join("---\n");
  return jsonText({ apiVersion: "v1", kind: "List", items: objects });
}

/** A closed pipe, as after `head`, is no failure. A full disk is. */
export function endOnWriteError(error: NodeJS.ErrnoException): void {
  if (error.code === "EPIPE") return;
  process.stderr.write(`error: cannot write the output: ${error.message}\n`);
  process.exit(1);
}
