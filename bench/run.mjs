import { fileURLToPath } from "node:url";
import { importTypeScript } from "../scripts/import-typescript.mjs";

const { main } = await importTypeScript(new URL("main.ts", import.meta.url), "bench");
await main(fileURLToPath(new URL("../dist", import.meta.url)));
