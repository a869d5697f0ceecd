import { Option } from "commander";
import { writeYaml } from "../kube/model/yaml.ts";
import { printable } from "./terminal.ts";

export type Format = "yaml" | "json";

export function formatOption(): Option {
  return new Option("-o, --output <format>", "YAML documents, or one JSON List")
    .choices(["yaml", "json"])
    .default("yaml");
}

/** Text that `kubectl apply -f -` reads back as `objects`. */
export function formatObjects(objects: readonly object[], format: Format): string {
  if (format === "yaml") return objects.map((object) => writeYaml(object)).join("---\n");
  const json = JSON.stringify({ apiVersion: "v1", kind: "List", items: objects }, null, 2);
  // JSON escapes only the first range of control characters, and terminals obey the second as well.
  return `${json.replace(/[\u007f-\u009f]/g, printable)}\n`;
}

/** A reader that has had enough, such as `head`, is no failure; a full disk is. */
export function endOnWriteError(error: NodeJS.ErrnoException): void {
  if (error.code === "EPIPE") return;
  process.stderr.write(`error: cannot write the output: ${error.message}\n`);
  process.exit(1);
}
