// Writes the parts of charts/zea that the code defines, and then deploy/ from the chart.
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

// Node 20 cannot run TypeScript, so the generator is bundled first.
const bundle = new URL("../node_modules/.cache/zea/generate-install.mjs", import.meta.url);
await build({
  entryPoints: [fileURLToPath(new URL("install/main.ts", import.meta.url))],
  outfile: fileURLToPath(bundle),
  bundle: true,
  packages: "external",
  platform: "node",
  format: "esm",
});
const { main } = await import(bundle);
await main(fileURLToPath(new URL("..", import.meta.url)));
