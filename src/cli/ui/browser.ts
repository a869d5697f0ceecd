import { existsSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import open from "open";

/**
 * Every user of the machine can read a program's arguments. So the browser is given a private file, which leads to the
 * link, and is removed once `done`.
 */
export async function openPrivately(link: string, done: Promise<unknown>): Promise<void> {
  // A browser from a snap has a /tmp of its own.
  const isSnap = ["firefox", "chromium"].some((name) => existsSync(`/snap/bin/${name}`));
  const folder = await mkdtemp(join(isSnap ? homedir() : tmpdir(), "zea-ui-"));
  try {
    const file = join(folder, "open.html");
    const page = `<!doctype html><title>Zea</title><meta http-equiv="refresh" content="0;url=${link}">`;
    await writeFile(file, page, { mode: 0o600 });
    await open(pathToFileURL(file).href);
    await done;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
