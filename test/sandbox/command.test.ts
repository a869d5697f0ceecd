import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { writeYaml } from "../../src/kube/model/yaml.ts";
import { output, run } from "../../src/runtime/subprocess.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { startSimulatedLinstor } from "../../src/sandbox/simulator/server.ts";
import { piraeus } from "../support/cluster.ts";
import { binaries, until } from "../support/control-plane.ts";
import { program } from "../support/programs.ts";
import { hasShared, sharedPath } from "../support/shared.ts";

const canMount = spawnSync("unshare", ["--mount", "losetup", "--find"]).status === 0;
let folder, temporary, home;

beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), "zea-test-"));
  [temporary, home] = [join(folder, "tmp"), join(folder, "home")];
  for (const path of [temporary, home]) mkdirSync(path);
  // These hooks run last to first, so this one follows the end of any sandbox.
  onTestFinished(() => rmSync(folder, { recursive: true }));
});

function sandbox(args, env = {}) {
  const folders = Object.values(binaries).flatMap((path) => (path ? dirname(path) : []));
  const child = spawn(process.execPath, [program("zea"), "sandbox", ...args], {
    env: { PATH: folders.join(delimiter), TMPDIR: temporary, HOME: home, ...env },
  });
  const printed = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"])
    child[name].setEncoding("utf8").on("data", (text) => (printed[name] += text));
  const over = new AbortController();
  const ended = once(child, "close").then(([code]) => {
    over.abort(new Error(`it ended:\n${printed.stdout}${printed.stderr}`));
    return { code, ...printed };
  });
  onTestFinished(async () => {
    child.kill("SIGTERM");
    await ended;
  });
  const prints = (pattern) => until(() => pattern.exec(printed.stdout), { signal: over.signal, timeoutMs: 170_000 });
  return { child, ended, prints };
}

function manifest(...objects) {
  const path = join(folder, "my cluster.yaml");
  writeFileSync(path, objects.map((object) => writeYaml(object)).join("---\n"));
  return path;
}

async function leftovers() {
  const processes = (await output("ps", ["-A", "-ww", "-o", "args"])).split("\n");
  const loops = canMount ? (await output("losetup", ["--list"])).split("\n") : [];
  const ours = [...processes, ...loops].filter((line) => line.includes(temporary));
  return [...readdirSync(temporary), ...readdirSync(home), ...ours];
}

/** A port that counts connections, and hangs up on them. */
async function tripwire() {
  const wire = { port: 0, connections: 0 };
  const server = createServer((socket) => {
    wire.connections++;
    socket.destroy();
  });
  wire.port = await listen(server);
  onTestFinished(() => void server.close());
  return wire;
}

test("the example becomes Ready, kubectl works as told, and Ctrl-C leaves nothing behind", async () => {
  const usersCluster = await tripwire();
  const own = join(folder, "kubeconfig");
  const ownText = writeYaml({
    "current-context": "c",
    contexts: [{ name: "c", context: { cluster: "c" } }],
    clusters: [{ name: "c", cluster: { server: `https://127.0.0.1:${usersCluster.port}` } }],
  });
  writeFileSync(own, ownText);
  const { child, ended, prints } = sandbox([], { KUBECONFIG: own });
  const [, KUBECONFIG, command] = await prints(/export KUBECONFIG=(\S+)\n +(.*)\n/);
  const env = { KUBECONFIG, HOME: folder };

  expect(await output("/bin/sh", ["-c", command], { env })).toMatch(/linstor-satellite\.node-3\S+ +2\/2 +Running/);
  // Only the webhook knows this rule.
  const input = writeYaml(piraeus("LinstorSatelliteConfiguration", "bad", { storagePools: [{ name: "typeless" }] }));
  expect((await run(binaries.kubectl, ["apply", "-f", "-"], { env, input })).stderr).toMatch(
    /is invalid: spec.storagePools.0: .*typeless/,
  );
  expect(await leftovers()).not.toEqual([]);

  const [, directory, outcome] = await prints(/is bound to a file in (\S+)\n(.*)\n/);
  await prints(/VolumeSchedule local-example\/hourly took a real snapshot/);
  // At a full hour there is a second snapshot.
  const volumes = readdirSync(directory).filter((name) => name !== "records");
  const sizes = volumes.map((file) => statSync(join(directory, file)).size);
  expect(sizes.slice(0, 2)).toEqual([256 * 2 ** 20, 256 * 2 ** 20]);
  if (canMount) expect(readFileSync(outcome.split("read back: ")[1], "utf8")).toMatch(/^Written by zea sandbox/);
  else expect(outcome).toContain("was not mounted");

  const status = () => run(process.execPath, [program("zea"), "status"], { env });
  await expect.poll(status, { interval: 2_000 }).toEqual({ code: 0, stdout: expect.any(String), stderr: "" });

  child.kill("SIGINT");
  const { code, stdout, stderr } = await ended;
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  expect(stdout).toMatch(/LINSTOR is simulated.*linstorcluster +True +True +True +3\/3/s);
  expect(await leftovers()).toEqual([]);
  expect([usersCluster.connections, readFileSync(own, "utf8")]).toEqual([0, ownText]);
});

test("a user's files get the disks, interfaces and certificates that they need, and it says so", async () => {
  const node = (name, labels) => ({ apiVersion: "v1", kind: "Node", metadata: { name, labels, resourceVersion: "7" } });
  const file = manifest(
    node("big", { disks: "many" }),
    node("small", {}),
    { apiVersion: "v1", kind: "Secret", metadata: { name: "linstor-api-tls" }, data: { "tls.crt": "ENC[...]" } },
    piraeus("LinstorCluster", "mine", {
      apiTLS: { caReference: { name: "trust", kind: "ConfigMap", key: "root.pem" } },
    }),
    piraeus("LinstorSatelliteConfiguration", "all", {
      ipFamilies: ["IPv6"],
      podTemplate: { spec: { priorityClassName: "storage" } },
      internalTLS: { certManager: { name: "issuer" } },
    }),
    piraeus("LinstorSatelliteConfiguration", "pools", {
      nodeSelector: { disks: "many" },
      storagePools: [
        { name: "fresh", lvmThinPool: {}, source: { hostDevices: ["/dev/sdb"] } },
        { name: "picked", lvmPool: {}, source: { selector: { maxSize: "100Gi", model: "ACME*" } } },
        { name: "tank", zfsPool: { zPool: "tank/volumes" } },
      ],
    }),
    piraeus("LinstorNodeConnection", "fast", { paths: [{ name: "fast", interface: "data-nic" }] }),
  );
  const { code, stdout, stderr } = await sandbox(["--once", "-f", file, "-n", "storage"]).ended;
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  expect(stdout).toMatch(/linstorsatellite\S+big +True +True +True +Retain +0\/300GiB/);
  for (const said of [
    "other kinds: Secret",
    "PriorityClass storage, so one is made up",
    "blank disk /dev/sdb",
    "ZFS dataset tank/volumes",
    "network interface data-nic",
    "API TLS: ConfigMap/trust",
    "cert-manager is simulated",
  ]) {
    expect(stdout).toContain(said);
  }
  expect(await leftovers()).toEqual([]);
});

test("no address in a user's objects is dialled, and even SIGKILL leaves nothing behind", async () => {
  const wire = await tripwire();
  const url = `http://127.0.0.1:${wire.port}`;
  const external = piraeus("LinstorCluster", "external", { externalController: { url } });
  const webhook = {
    name: "hook.example.com",
    clientConfig: { url: `https://127.0.0.1:${wire.port}` },
    rules: [{ apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*"] }],
    admissionReviewVersions: ["v1"],
    sideEffects: "None",
  };
  const hooks = { apiVersion: "admissionregistration.k8s.io/v1", kind: "ValidatingWebhookConfiguration" };
  const { child, prints } = sandbox([
    "-f",
    manifest(external, { ...hooks, metadata: { name: "x" }, webhooks: [webhook] }),
  ]);
  const [, KUBECONFIG] = await prints(/is not contacted.*is Ready.*export KUBECONFIG=(\S+)\n/s);

  const options = { env: { KUBECONFIG, HOME: folder }, input: writeYaml(external) };
  const { stderr } = await run(binaries.kubectl, ["apply", "-f", "-"], options);
  expect(stderr).toContain("the sandbox contacts no other LINSTOR controller");
  expect(wire.connections).toBe(0);

  child.kill("SIGKILL");
  await expect.poll(leftovers).toEqual([]);
});

test("with --linstor no disk is formatted, and running out of time names what is wrong", async () => {
  const machine = { hostname: "node-1", addresses: ["127.0.0.21"], disks: { devices: [{ path: "/dev/sdb" }] } };
  const linstor = await startSimulatedLinstor({ machines: [machine] });
  onTestFinished(() => linstor.close());
  const storagePools = [
    { name: "files", filePool: {} },
    { name: "disks", lvmPool: {}, source: { hostDevices: ["/dev/sdb"] } },
  ];
  const file = manifest(piraeus("LinstorSatelliteConfiguration", "pools", { storagePools }));
  const args = ["-f", file, "--linstor", linstor.url, "--satellite", "127.0.0.21", "--timeout", "0.1"];

  const { child, ended, prints } = sandbox(args);
  await prints(/directory \/var\/lib\/linstor-pools\/files has to exist/);
  await prints(/not Ready after 0.1 s.\n +LinstorCluster\/linstorcluster: .*export KUBECONFIG/s);
  await prints(/\.\.\. .*\/dev\/sdb/);
  await until(() => linstor.world.node("node-1").pools.get("files"));
  expect(linstor.writes.filter(({ path }) => path.includes("physical-storage"))).toEqual([]);
  child.kill("SIGTERM");
  expect(await ended).toMatchObject({ code: 143, stderr: "Interrupted.\n" });
  expect(await leftovers()).toEqual([]);
});

test("--once fails when the time is up, here with envtest's three programs alone", async () => {
  const assets = join(folder, "assets");
  mkdirSync(assets);
  for (const name of ["etcd", "kube-apiserver", "kubectl"]) await output("ln", ["-s", binaries[name], assets]);
  const file = manifest(piraeus("LinstorCluster", "stuck", { controller: { replicas: 0 } }));
  const env = { KUBEBUILDER_ASSETS: assets, PATH: "" };
  const { code, stdout, stderr } = await sandbox(["--once", "--timeout", "1", "-f", file], env).ended;
  expect(code).toBe(1);
  expect(stdout).toContain("The controller manager and scheduler are simulated");
  expect(stderr).toMatch(/^error: The cluster is not Ready after 1 s.\n {2}LinstorCluster\/stuck: /);
  expect(await leftovers()).toEqual([]);
});

test("a program that fails to start is reported with its log", async () => {
  writeFileSync(join(folder, "etcd"), "#!/bin/sh\necho 'no space left'; exit 4", { mode: 0o755 });
  const { code, stderr } = await sandbox(["--once"], { KUBEBUILDER_ASSETS: folder }).ended;
  expect({ code, stderr }).toEqual({
    code: 1,
    stderr: "error: etcd ended unexpectedly (exit code 4). Its log ends:\nno space left\n",
  });
  expect(await leftovers()).toEqual([]);
});

test("bad input is refused before anything starts", async () => {
  const misspelt = manifest(piraeus("LinstorCluster", "c", { nodeSelectr: {} }));
  const nobody = `http://127.0.0.1:${(await tripwire()).port}`;
  for (const [args, message] of [
    [["-f", misspelt], /my cluster.yaml:\d+:\d+: error: .*nodeSelector/],
    [["--timeout", "soon"], /positive number of seconds/],
    [["--satellite", "127.0.0.21"], /needs --linstor/],
    [["--linstor", nobody, "--satellite", "node-1=somewhere"], /IP address/],
    [["--linstor", "http://me:hunter2@127.0.0.1"], /^(?!.*hunter2).*user name or password/s],
    [["--linstor", nobody], /No LINSTOR controller answers/],
  ]) {
    const { code, stdout, stderr } = await sandbox(["--once", ...args]).ended;
    expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringMatching(message) });
    expect(stdout).not.toContain("Starting");
  }
});

test("a user cuts a node as the sandbox says, and the StatefulSet moves", { timeout: 400_000 }, async () => {
  const { child, ended, prints } = sandbox([]);
  const [, apply, label, KUBECONFIG] = await prints(
    /\n +(.* apply .*)\n.*\n +(.* label .*)\n[\s\S]*KUBECONFIG=(\S+)\n/,
  );
  const type = (command) => output("/bin/sh", ["-c", command], { env: { KUBECONFIG, HOME: folder } });
  const kubectl = (...args) => output(binaries.kubectl, args, { env: { KUBECONFIG, HOME: folder } });
  const runsOn = async () => /Running .* (node-\d)/.exec(await kubectl("get", "pods", "--output=wide"))?.[1];
  const slowly = { intervalMs: 1_000, timeoutMs: 170_000 };

  await type(apply);
  const first = await until(runsOn, slowly);
  await type(label.replace("NODE", first));
  await until(async () => ![first, undefined].includes(await runsOn()), slowly);
  expect(await kubectl("get", "events")).toMatch(/VolumeWithoutQuorum +pod\/database-0/);
  await prints(new RegExp(`${first} has lost power`));
  // This sandbox has a mounted local volume, which SIGKILL must not leave behind either.
  child.kill("SIGKILL");
  await ended;
  await expect.poll(leftovers).toEqual([]);
});

// A sandbox for each takes several minutes in all.
const filesIn = (path) =>
  readdirSync(path).flatMap((name) => (/^(?!invalid).*\.yaml$/.test(name) ? join(path, name) : []));
test
  .runIf(process.env.ZEA_TEST_ALL_MANIFESTS)
  .each([...filesIn("examples"), ...(hasShared ? filesIn(sharedPath("manifests")) : [])])(
  "%s becomes Ready",
  async (file) => {
    expect(await sandbox(["--once", "-f", file]).ended).toMatchObject({ code: 0, stderr: "" });
  },
);
