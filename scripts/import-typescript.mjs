// Node 20 cannot run TypeScript, so it is bundled first.
import { readFile } from "node:fs/promises";
import { fileURLToPath, pathToFileURL } from "node:url";
import { build } from "esbuild";

/** A file in the bundle still finds what lies beside its source. */
const ownUrls = {
  name: "own-urls",
  setup: ({ onLoad }) =>
    onLoad({ filter: /\.ts$/ }, async ({ path }) => ({
      contents: (await readFile(path, "utf8")).replaceAll("import.meta.url", JSON.stringify(pathToFileURL(path))),
      loader: "ts",
    })),
};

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
    plugins: [ownUrls],
  });
  return import(bundle);
}
