/** What a mover does to a file system itself. Names are bytes, since they need not be UTF-8. */
import { chmodSync, lstatSync, readdirSync } from "node:fs";
import { output } from "../../runtime/subprocess.ts";

/**
 * restic does not read a file whose times are as in the previous backup. But a snapshot can hold a file's new times
 * and not yet its new data, which arrives later and changes no time. So each file that changed after `sinceMs` gets a
 * new ctime, here in the throwaway clone, and is read again. False if that failed for any.
 */
export function markChangedSince(folder: string, sinceMs: number): boolean {
  const folders = [Buffer.from(folder)];
  try {
    for (let parent = folders.pop(); parent; parent = folders.pop()) {
      for (const name of readdirSync(parent, { encoding: "buffer" })) {
        const path = Buffer.concat([parent, Buffer.from("/"), name]);
        const found = lstatSync(path);
        if (found.isDirectory()) folders.push(path);
        else if (found.isFile() && found.ctimeMs >= sinceMs) chmodSync(path, found.mode);
      }
    }
    return true;
  } catch {
    return false;
  }
}

/** Removes what a killed attempt has left in the new volume. restic makes no holes in a file that exists. */
export async function empty(folder: string, env: NodeJS.ProcessEnv): Promise<void> {
  const others = ["-mindepth", "1", "-not", "-path", `${folder}/lost+found`];
  await output("find", [folder, "-xdev", ...others, "-delete"], { env });
}
