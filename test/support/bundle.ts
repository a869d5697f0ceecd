import { build } from "esbuild";

/** Makes one file that Node.js can run of a TypeScript program and all that it imports. */
export function bundle(entry: string, outfile: string) {
  return build({
    entryPoints: [entry],
    outfile,
    bundle: true,
    platform: "node",
    format: "esm",
    banner: { js: 'const require = (await import("node:module")).createRequire(import.meta.url);' },
  });
}
