// Writes the parts of charts/zea that the code defines, and then deploy/ from the chart.
import { fileURLToPath } from "node:url";
import { importTypeScript } from "./import-typescript.mjs";

const { main } = await importTypeScript(new URL("install/main.ts", import.meta.url), "generate-install");
await main(fileURLToPath(new URL("..", import.meta.url)));
