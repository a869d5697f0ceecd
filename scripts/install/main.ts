import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { findHelm } from "../../src/sandbox/binaries/find.ts";
import { officialOrigins } from "../../src/sandbox/binaries/releases.ts";
import { chartFiles } from "./chart-files.ts";
import { deployFiles } from "./deploy-files.ts";
import { runbook } from "./runbook.ts";

export async function main(root: string): Promise<void> {
  const write = (files: Record<string, string>): void => {
    for (const [path, text] of Object.entries(files)) {
      mkdirSync(dirname(join(root, path)), { recursive: true });
      writeFileSync(join(root, path), text);
    }
  };
  write(chartFiles(root));
  write({ "docs/runbook.md": runbook(root) });
  write(await deployFiles(await findHelm({ env: process.env, report: console.error, origins: officialOrigins }), root));
}
