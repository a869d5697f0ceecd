import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { until } from "../../src/sandbox/until.ts";

/** ZEA_TEST_CHROMIUM, or the first on PATH. */
export const chromiumPath =
  process.env.ZEA_TEST_CHROMIUM ??
  (process.env.PATH ?? "")
    .split(delimiter)
    .flatMap((folder) => ["chromium", "chromium-browser", "google-chrome"].map((name) => join(folder, name)))
    .find(existsSync);

export function launchChromium() {
  if (!chromiumPath) throw new Error("this needs Chromium on PATH, or its path in ZEA_TEST_CHROMIUM");
  const args = [
    ...["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"],
    ...["--disable-background-networking", "--disable-component-update"],
    // No name resolves, so the browser reaches loopback and nothing else.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  return chromium.launch({ executablePath: chromiumPath, args });
}

/** Runs `zea ui` from the bundle `zea`, until it has printed its link. */
export async function startUi(zea: string, args: string[], options = {}) {
  const child = spawn(process.execPath, [zea, "ui", ...args], options);
  let printed = "";
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", (text) => (printed += text));
  const over = new AbortController();
  const ended = once(child, "close").then(() => over.abort(new Error(`zea ui ended:\n${printed}`)));
  const [link, origin, key] = await until(() => /(http:\S+)\/#key=(\S+)(?=\n)/.exec(printed), { signal: over.signal });
  return {
    ...{ child, link, origin, key },
    printed: () => printed,
    stop() {
      child.kill("SIGTERM");
      return ended;
    },
  };
}

/** Stands in for an API server on which every list is empty, which is all that `zea ui` needs to start. */
export const emptyCluster = () => createServer((_, response) => response.end('{"metadata":{},"items":[]}'));
