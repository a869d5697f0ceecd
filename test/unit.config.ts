// `npm run test:unit`: the tests that start no server and no other program. Their imports tell, so there is no list.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import whole from "../vitest.config.ts";
import { importedBy } from "./support/imports.ts";

const root = fileURLToPath(new URL("..", import.meta.url));
const STARTS_SOMETHING = [
  /^test\/support\/(?!size\.ts|shared\.ts|until\.ts)/,
  /^src\/(sandbox\/|cli\/sandbox|runtime\/subprocess\.ts)/,
  /^node:(child_process|http|https|http2|net|tls)$/,
];

function isUnitTest(file: string) {
  const imported = [...importedBy([join(root, file)], join(root, "test"))].map((path) => path.replace(root, ""));
  return !imported.some((path) => STARTS_SOMETHING.some((pattern) => pattern.test(path)));
}

const include = readdirSync(join(root, "test"), { recursive: true, encoding: "utf8" })
  .map((file) => `test/${file}`)
  .filter((file) => file.endsWith(".test.ts") && isUnitTest(file));

export default defineConfig({ root, test: { ...whole.test, include, globalSetup: [] } });
