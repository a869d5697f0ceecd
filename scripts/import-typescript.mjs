// Node 20 cannot run TypeScript, so it is bundled first.
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

/** Gives the exports of the file at the URL `entry`. `name` is that of its bundle in the cache. */
export async function importTypeScript(entry, name) {
  const bundle = new URL(`../node_modules/.cache/zea/${name}.mjs`, import.meta.url);
  await build({
    entryPoints: [fileURLToPath(entry)],
    outfile: fileURLToPath(bundle),
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
  });
  return import(bundle);
}
