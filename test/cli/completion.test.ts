import { mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { output } from "../../src/runtime/subprocess.ts";
import { binaries } from "../support/control-plane.ts";
import { program, zea } from "../support/programs.ts";

const bin = mkdtempSync(join(tmpdir(), "zea-bin-"));
for (const name of ["zea", "kubectl-zea", "kubectl_complete-zea"]) symlinkSync(program("zea"), join(bin, name));
afterAll(() => rmSync(bin, { recursive: true }));
const env = { PATH: `${bin}:${process.env.PATH}`, HOME: bin, KUBECONFIG: join(bin, "none") };
const words = (text) => text.match(/^[^\t\n]+/gm);

test("every command completes its flags from its own definition", async () => {
  const commands = words((await zea(["__complete", ""])).stdout).slice(0, -1);
  expect(commands).toEqual(expect.arrayContaining(["status", "operator", "completion"]));
  for (const command of commands) {
    expect(words((await zea(["__complete", command, "--hel"])).stdout), command).toEqual(["--help", ":4"]);
  }
});

test.each([
  [["node", "ev"], "evacuate"],
  [["volumes", "-n", "x", "reclaim", "--y"], "--yes"],
  [["status", "--output", "=", "j"], "json"],
])("bash completes %j", async (typed, wanted) => {
  const script = `source <(zea completion bash); COMP_WORDS=(zea "$@"); COMP_CWORD=$#; _zea; echo "\${COMPREPLY[*]}"`;
  expect(await output("bash", ["-c", script, "bash", ...typed], { env })).toBe(`${wanted}\n`);
});

test("kubectl runs and completes the plugin, and help names it as it was typed", async () => {
  const kubectl = (...args) => output(binaries.kubectl, args, { env });
  expect(await kubectl("zea", "status", "--help")).toContain("Usage: kubectl zea status");
  expect(await kubectl("zea", "node", "--help")).toContain("Usage: kubectl zea node");
  expect(words(await kubectl("__complete", "zea", "status", "--wa"))).toEqual(["--watch", ":4"]);
});
