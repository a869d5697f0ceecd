// `npm run screenshot`
import { fileURLToPath } from "node:url";
import { importTypeScript } from "../../scripts/import-typescript.mjs";

const { takeScreenshot } = await importTypeScript(new URL("screenshot.ts", import.meta.url), "screenshot");
await takeScreenshot(fileURLToPath(new URL("../..", import.meta.url)));
