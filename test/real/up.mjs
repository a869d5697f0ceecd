import { importTypeScript } from "../../scripts/import-typescript.mjs";

await importTypeScript(new URL("up.ts", import.meta.url), "bed");
