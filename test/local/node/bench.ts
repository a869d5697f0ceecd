// The real `zea local-node` on a file class, with no API server to be had. A private mount namespace plays the host,
// and the program runs in another below it, with the pods' folder propagating both ways as in its container.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll } from "vitest";
import { dial } from "../../../src/csi/client.ts";
import { Node } from "../../../src/csi/csi.generated.ts";
import { openVolumeManager } from "../../../src/local/devices/open.ts";
import { parseMountTable } from "../../../src/local/mount-table.ts";
import { createLogger } from "../../../src/runtime/log.ts";
import { output } from "../../../src/runtime/subprocess.ts";
import { startDaemon } from "../../../src/sandbox/daemon.ts";
import { freePort } from "../../../src/sandbox/loopback.ts";
import { detachLoopsUnder, reapOnDeath } from "../../../src/sandbox/reaper.ts";
import { untilProgramReady } from "../../../src/sandbox/until.ts";
import { systemPath } from "../../support/needs.mjs";
import { program } from "../../support/programs.ts";

export const MiB = 2 ** 20;

/** Starts the program with `folder` as its kubelet's, and the lvmd.yaml and `bin` that are there. */
export async function startNode(folder, { wrapper = [], args = [], env = {} } = {}) {
  const [health, metrics, nobody] = [await freePort(), await freePort(), await freePort()];
  const kubeconfig = {
    "current-context": "c",
    contexts: [{ name: "c", context: { cluster: "c" } }],
    clusters: [{ name: "c", cluster: { server: `https://127.0.0.1:${nobody}` } }],
  };
  writeFileSync(join(folder, "kubeconfig"), JSON.stringify(kubeconfig));
  const [file, ...rest] = [
    ...wrapper,
    process.execPath,
    program("local-node"),
    `--kubeconfig=${folder}/kubeconfig`,
    `--kubelet-dir=${folder}`,
    `--config=${folder}/lvmd.yaml`,
    "--embed-lvmd",
    `--health-probe-bind-address=127.0.0.1:${health}`,
    `--metrics-bind-address=127.0.0.1:${metrics}`,
    ...args,
  ];
  const PATH = `${folder}/bin:${systemPath}`;
  const daemon = await startDaemon({ name: "node", file, args: rest, folder, env: { PATH, NODE_NAME: "n1", ...env } });
  const get = async (port, path) => {
    const response = await fetch(`http://127.0.0.1:${port}${path}`);
    return `${response.status} ${await response.text()}`;
  };
  const healthUrl = `http://127.0.0.1:${health}`;
  return {
    ...daemon,
    ask: (path) => get(path === "/metrics" ? metrics : health, path),
    ready: () => untilProgramReady("zea local-node", { ...daemon, healthUrl }, new AbortController().signal),
  };
}

export function makeFolder() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "zea-n-")));
  for (const name of ["pods", "bin", "volumes"]) mkdirSync(join(folder, name));
  const files = { name: "files", default: true, type: "file", "spare-gb": 0 };
  const config = { "device-classes": [{ ...files, file: { directory: join(folder, "volumes"), "size-gb": 20 } }] };
  writeFileSync(join(folder, "lvmd.yaml"), JSON.stringify(config));
  return folder;
}

export const csiSocket = (folder, driver = "topolvm.io") => join(folder, "plugins", driver, "node/csi-topolvm.sock");

export function useBench() {
  let host, node, spare;
  const enter = () => ["nsenter", "--mount", `--target=${host.pid}`];
  const bench = {
    folder: "",
    csi: undefined,
    /** A second manager of the same class, in place of the LogicalVolumes. */
    storage: undefined,
    onHost: (...argv) => output("nsenter", [...enter().slice(1), ...argv], { env: { PATH: systemPath } }),
    seen: (...parts) => join(`/proc/${host.pid}/root`, ...parts),
    mounts: (path, pid = host.pid) =>
      parseMountTable(readFileSync(`/proc/${pid}/mountinfo`, "utf8")).filter((each) => each.path.startsWith(path)),
    nodePid: () => node.pid,
    async start() {
      node = await startNode(bench.folder, { wrapper: [...enter(), "unshare", "--mount", "--propagation=unchanged"] });
      await node.ready();
      bench.csi?.close();
      bench.csi = dial(csiSocket(bench.folder), Node);
    },
    async kill() {
      process.kill(-node.pid, "SIGKILL");
      await node.exited;
    },
    async create(mib, source) {
      return (await bench.storage.create({ id: randomUUID(), deviceClass: "", sizeBytes: mib * MiB, source })).id;
    },
    /** Publishes for a new pod unless `targetPath` is given. The fsType "block" asks for a raw device. */
    async publish(volumeId, fsType, { mountFlags = [], ...rest } = {}) {
      const accessType =
        fsType === "block" ? { case: "block", value: {} } : { case: "mount", value: { fsType, mountFlags } };
      const request = { volumeId, targetPath: join(bench.folder, "pods", randomUUID(), "a b\\c"), ...rest };
      await bench.csi.nodePublishVolume({ ...request, volumeCapability: { accessType, accessMode: { mode: 1 } } });
      return request.targetPath;
    },
    unpublish: (volumeId, targetPath) => bench.csi.nodeUnpublishVolume({ volumeId, targetPath }),
    /** Puts a shell script ahead of a program on the node's PATH, until the result is called. */
    shim(name, script) {
      const file = join(bench.folder, "bin", name);
      writeFileSync(file, `#!/bin/sh\nPATH=${systemPath}\n${script}\n`, { mode: 0o755 });
      return () => rmSync(file, { force: true });
    },
  };

  beforeAll(async () => {
    const folder = makeFolder();
    bench.folder = folder;
    spare = [reapOnDeath({ loopsUnder: folder }), reapOnDeath({ folder })];
    const script = 'mount --bind "$0" "$0" && mount --make-shared "$0" && echo && exec cat';
    host = spawn("unshare", ["--mount", "sh", "-c", script, join(folder, "pods")]);
    await once(host.stdout, "data");
    const options = { kind: "embedded", configPath: join(folder, "lvmd.yaml"), environment: { PATH: systemPath } };
    bench.storage = openVolumeManager(options, createLogger("silent"), new AbortController().signal);
    await bench.start();
  });
  afterAll(async () => {
    bench.csi?.close();
    await node?.stop();
    await once(host.stdin.end() && host, "close");
    await detachLoopsUnder(bench.folder);
    rmSync(bench.folder, { recursive: true });
    for (const withdraw of spare) withdraw();
  });
  return bench;
}
