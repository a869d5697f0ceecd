import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { getSystemErrorMap } from "node:util";
import { compareText } from "../kube/model/object.ts";
import { YAML_LIMITS } from "../kube/model/yaml.ts";
import { readText, TextError } from "../runtime/text.ts";

const CHECK_PATH = "check the path";

export type Unreadable = { file: string; message: string; remedy: string };
export type TextFile = { file: string; text: string };

/** The text of each path: a file, `-` for standard input, or the YAML and JSON files in and below a directory. */
export async function* readTextFiles(
  paths: readonly string[],
  stdin: AsyncIterable<Uint8Array> | undefined,
  options: { exact?: boolean } = {},
): AsyncIterable<TextFile | Unreadable> {
  const read = (file: string, source: Parameters<typeof readText>[0] = file): Promise<TextFile | Unreadable> =>
    readText(source, YAML_LIMITS.characters, options).then(
      (text) => ({ file, text }),
      (error: unknown) => failure(file, error),
    );
  for (const path of new Set(paths)) {
    if (path === "-") {
      yield await read(displayName(path), stdin ?? process.stdin);
      continue;
    }
    const files = await filesAt(path).catch((error: unknown) => failure(path, error));
    if (!Array.isArray(files)) yield files;
    else if (files.length === 0)
      yield { file: path, message: "no .yaml, .yml or .json file is here", remedy: CHECK_PATH };
    else for (const file of files) yield await read(file);
  }
}

export function displayName(path: string): string {
  return path === "-" ? "<stdin>" : path;
}

async function filesAt(path: string): Promise<string[]> {
  return (await stat(path)).isDirectory() ? filesBelow(path) : [path];
}

/** Links to directories are not followed, so that a loop of them cannot trap the walk. */
async function filesBelow(directory: string): Promise<string[]> {
  const entries = await readdir(directory, { withFileTypes: true });
  const files: string[][] = [];
  for (const entry of entries.sort((a, b) => compareText(a.name, b.name))) {
    const path = join(directory, entry.name);
    if (entry.name.startsWith(".") || entry.name === "node_modules") continue;
    if (entry.isDirectory()) files.push(await filesBelow(path));
    else if (/\.(?:ya?ml|json)$/i.test(entry.name) && (entry.isFile() || entry.isSymbolicLink())) files.push([path]);
  }
  return files.flat();
}

function failure(file: string, error: unknown): Unreadable {
  if (error instanceof TextError) return { file, message: error.message, remedy: error.remedy };
  if (/^https?:\/\//.test(file)) {
    return { file, message: "this is an address, not a file", remedy: "download it, or pipe it in and give -" };
  }
  const { errno = 0, path = file } = error as NodeJS.ErrnoException;
  const [, reason] = getSystemErrorMap().get(errno) ?? [];
  if (reason === undefined) throw error;
  return { file: path, message: reason, remedy: CHECK_PATH };
}
