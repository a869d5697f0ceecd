import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { output } from "../../src/runtime/subprocess.ts";
import { version } from "../../src/runtime/version.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { emptyCluster, startUi } from "../support/browser.ts";
import { binaries } from "../support/control-plane.ts";
import { program } from "../support/programs.ts";

const root = fileURLToPath(new URL("../..", import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "zea-package-"));
afterAll(() => rmSync(folder, { recursive: true }));

// Without what `npm test` adds, as in a user's terminal.
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("npm_")));
env.PATH = [dirname(binaries["kube-apiserver"]), ...env.PATH.split(":").filter((path) => !path.startsWith(root))].join(
  ":",
);
const npm = (cwd: string, ...args: string[]) => output("npm", [...args, "--no-audit", "--no-fund"], { cwd, env });

test("the bundles come with the licence of what is in them, and of nothing else", () => {
  const beside = (name: string) => readFileSync(join(dirname(program("zea")), name), "utf8");
  const names = JSON.parse(beside("sbom.cdx.json")).components.map(({ name }) => name);
  expect(names).toEqual(
    expect.arrayContaining(["zod", "@peculiar/x509", "pino", "preact", "@fontsource-variable/inter"]),
  );
  expect(names).not.toContain("vitest");
  const notices = beside("THIRD-PARTY-NOTICES.txt");
  for (const name of names) expect(notices).toContain(`==== ${name} `);
  expect(notices).toContain(readFileSync(join(root, "node_modules/zod/LICENSE"), "utf8").trim());
});

describe.skipIf(!process.env.ZEA_TEST_PACKAGE)("outside the checkout (needs ZEA_TEST_PACKAGE=1)", () => {
  /** The work tree's files, with nothing installed or built. */
  async function freshCopy(name: string) {
    const copy = join(folder, name);
    for (const file of (await output("git", ["ls-files", "-co", "--exclude-standard"], { cwd: root })).split("\n")) {
      if (file && existsSync(join(root, file))) cpSync(join(root, file), join(copy, file));
    }
    return copy;
  }

  async function expectWorking(bin: string, source: string) {
    rmSync(source, { recursive: true });
    const options = { cwd: folder, env: { ...env, PATH: `${bin}:${env.PATH}` } };
    expect(await output(binaries.kubectl, ["zea", "--version"], options)).toBe(`${version}\n`);
    expect(await output(join(bin, "zea"), ["sandbox", "--once"], options)).toMatch(/linstorcluster +True/);

    const cluster = emptyCluster();
    onTestFinished(() => cluster.close().closeAllConnections());
    const server = `--server=http://127.0.0.1:${await listen(cluster)}`;
    const ui = await startUi(join(bin, "zea"), ["--no-open", server], { cwd: folder, env: { HOME: folder } });
    onTestFinished(ui.stop);
    expect(await (await fetch(`${ui.origin}/page.js`)).text()).toContain("Pick a node");
    const request = { method: "POST", headers: { authorization: `Bearer ${ui.key}` }, body: "a: [" };
    expect(await (await fetch(`${ui.origin}/api/plan`, request)).text()).toContain("invalid YAML");
  }

  test("the sandbox runs from `npm pack`", { timeout: 900_000 }, async () => {
    const source = await freshCopy("packed");
    await npm(source, "pack", `--pack-destination=${folder}`);
    const archive = readdirSync(folder).find((name) => name.endsWith(".tgz"));
    await npm(folder, "install", "--global", `--prefix=${join(folder, "global")}`, `./${archive}`);
    await expectWorking(join(folder, "global/bin"), source);
  });

  test.each(["project", "global"])(
    "the sandbox runs from a git URL, as a %s install",
    { timeout: 900_000 },
    async (kind) => {
      const source = await freshCopy(`git-${kind}`);
      const identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
      for (const args of [["init"], ["add", "."], ["commit", "--message=test"]]) {
        await output("git", [...identity, ...args], { cwd: source });
      }
      const prefix = join(folder, `from-git-${kind}`);
      mkdirSync(prefix);
      const flags = kind === "global" ? ["--global"] : [];
      await npm(prefix, "install", ...flags, `--prefix=${prefix}`, `git+${pathToFileURL(source)}`);
      await expectWorking(join(prefix, kind === "global" ? "bin" : "node_modules/.bin"), source);
    },
  );
});
