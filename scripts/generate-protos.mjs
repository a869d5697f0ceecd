// Writes NAME.generated.ts beside each NAME.proto under src. With --check it only fails if one is out of date.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const source = join(root, "src");
const tool = (name) => join(root, "node_modules", ".bin", name);
const protos = readdirSync(source, { recursive: true }).filter((file) => file.endsWith(".proto"));
const out = mkdtempSync(join(tmpdir(), "zea-protos-"));
try {
  const plugins = [{ local: tool("protoc-gen-es"), out, opt: ["target=ts", "erasable_syntax=true"] }];
  const template = JSON.stringify({ version: "v2", plugins });
  execFileSync(tool("buf"), ["generate", source, "--template", template], { stdio: "inherit" });
  for (const proto of protos) {
    const code = readFileSync(join(out, proto.replace(/\.proto$/, "_pb.ts")), "utf8");
    const file = join(source, proto.replace(/\.proto$/, ".generated.ts"));
    if (!process.argv.includes("--check")) writeFileSync(file, code);
    else if (readFileSync(file, "utf8") !== code) {
      console.error(`${file} is out of date; run: node scripts/generate-protos.mjs`);
      process.exitCode = 1;
    }
  }
} finally {
  rmSync(out, { recursive: true });
}
