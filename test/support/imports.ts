import { existsSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";

/** The files, and all that they import. Only those in the folder `within` are followed further. */
export function importedBy(files: string[], within: string): Set<string> {
  const found = new Set(files);
  for (const file of found) {
    if (!file.startsWith(within) || !existsSync(file)) continue;
    for (const [, path] of readFileSync(file, "utf8").matchAll(/from "(\.[^"]+\.(?:ts|mjs)|node:[^"]+)"/g)) {
      found.add(path.startsWith(".") ? resolve(dirname(file), path) : path);
    }
  }
  return found;
}
