import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readdir, rename, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { output } from "../../src/runtime/subprocess.ts";

const onPath = (name: string) =>
  (process.env.PATH ?? "")
    .split(delimiter)
    .map((folder) => join(folder, name))
    .find((path) => existsSync(path));

/** conda-forge's Prometheus comes without it. Debian's package is only unpacked, as installing it starts a server. */
async function findPromtool() {
  const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "zea");
  const target = join(cache, "promtool");
  const found = onPath("promtool") ?? (existsSync(target) ? target : undefined);
  if (found || !onPath("apt-get")) return found;

  await mkdir(cache, { recursive: true });
  const cwd = await mkdtemp(join(cache, "staging-"));
  try {
    // It has a package of its own since Debian 13.
    const download = (name: string) => output("apt-get", ["download", name], { cwd });
    await download("promtool").catch(() => download("prometheus"));
    await output("dpkg-deb", ["--extract", ...(await readdir(cwd)), "package"], { cwd });
    await rename(join(cwd, "package/usr/bin/promtool"), target);
    return target;
  } finally {
    await rm(cwd, { recursive: true, force: true });
  }
}

/** Its path. Undefined on a machine that has neither it nor apt. */
export const promtool = await findPromtool();
