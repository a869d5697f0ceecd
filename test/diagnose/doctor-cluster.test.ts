/** A real API server and Zea's real programs. Nodes, LINSTOR, drbdsetup and LVM's report are simulated. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { output } from "../../src/runtime/subprocess.ts";
import { issueAuthority } from "../../src/runtime/x509.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { installDriver } from "../../src/sandbox/machine/driver.ts";
import { loadScenario, prefixed } from "../drbd/recordings.ts";
import { startBed } from "../failover/bed.ts";
import { boundVolume } from "../failover/objects.ts";
import { lacking } from "../monitoring/queries.ts";
import { piraeus, until, useCluster } from "../support/cluster.ts";
import { program, zea } from "../support/programs.ts";

const cluster = useCluster({ operator: false });
const inFolder = (name) => join(cluster.plane.folder, name);
const doctor = (args = [], options = {}) =>
  zea(["doctor", `--kubeconfig=${cluster.plane.kubeconfig}`, ...args], options);
const probes = () => cluster.client.list(kinds.Pod, { labelSelector: "app.kubernetes.io/component=zea-probe" });

async function report(...args) {
  const { code, stdout, stderr } = await doctor(["-o", "json", ...args]);
  expect(code, stderr).not.toBe(1);
  const { findings, unseen } = JSON.parse(stdout);
  const of = (wanted) => findings.filter(({ severity }) => severity === wanted);
  return { code, of, unseen: unseen.map(({ part }) => part) };
}

const storageClass = (name, storagePool) => ({
  ...{ apiVersion: "storage.k8s.io/v1", kind: "StorageClass", metadata: { name } },
  provisioner: "linstor.csi.linbit.com",
  parameters: { storagePool, placementCount: "2" },
});
const pools = piraeus("LinstorSatelliteConfiguration", "pools", {
  storagePools: [{ name: "files", fileThinPool: {} }],
});

async function addOldCertificate() {
  const day = (offset) => new Date(Date.now() + offset * 86_400_000);
  const { cert } = await issueAuthority({ commonName: "x", notBefore: day(-300), notAfter: day(3) });
  await cluster.apply({
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: "old", namespace: cluster.namespace },
    stringData: { "tls.crt": cert },
  });
}

describe("before install", () => {
  test("manifests are checked, and what needs a probe is not seen", async () => {
    const input = `\ufeff# mine\r\n---\r\n${JSON.stringify({ kind: "List", items: [pools, storageClass("typo", "flies")] })}\r\n`;
    const { code, stdout } = await doctor(["-f", "-"], { input });
    expect(stdout).toContain("No node has the pool flies.");
    expect(stdout).toMatch(
      /not seen +DRBD module, Secure Boot, Kernel headers, Host paths: nodes node-1,\s+node-2, node-3/,
    );
    expect([code, await probes()]).toEqual([2, []]);
  });

  test("probes mount the host read-only, and Ctrl-C removes them", async () => {
    const args = [
      program("zea"),
      "doctor",
      `--kubeconfig=${cluster.plane.kubeconfig}`,
      "--probe",
      "--node",
      "node-1",
      "node-2",
    ];
    const child = spawn(process.execPath, args, { stdio: "ignore" });
    const ended = once(child, "exit");
    await until(async () => (await probes()).length === 2, { what: "the probes" });
    for (const { spec } of await probes()) {
      expect(spec.containers[0]).toMatchObject({
        volumeMounts: [{ readOnly: true }],
        securityContext: { capabilities: { drop: ["ALL"] } },
      });
    }
    child.kill("SIGINT");
    expect([(await ended)[0], await probes()]).toEqual([1, []]);
  });
});

describe("after install", () => {
  beforeAll(async () => {
    await cluster.startOperator({ args: ["--leader-elect"] });
    const env = [{ name: "DB", value: "canary-env" }];
    const spec = { template: { spec: { containers: [{ name: "linstor-controller", env }] } } };
    const toml = '[db]\npassword = "canary-toml"\n';
    const patches = [
      { apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "linstor-controller" }, spec },
      {
        apiVersion: "v1",
        kind: "ConfigMap",
        metadata: { name: "linstor-controller-config" },
        data: { "linstor.toml": toml },
      },
    ].map((patch) => ({ patch: JSON.stringify(patch) }));
    const properties = [{ name: "Aux/password", value: "canary-property" }];
    const objects = [
      piraeus("LinstorCluster", "linstorcluster", { patches, properties }),
      pools,
      storageClass("good", "files"),
    ];
    // kubectl's own apply leaves a copy of each object in an annotation.
    await cluster.plane.kubectl(
      ["apply", "-f", "-"],
      JSON.stringify({ apiVersion: "v1", kind: "List", items: objects }),
    );
    await cluster.untilReady();
  });

  test("a healthy cluster has no finding", async () => {
    const { code, of } = await report();
    expect([code, of("error"), of("warning"), of("unseen")]).toEqual([0, [], [], []]);
    expect(of("ok").map(({ check }) => check)).toEqual(
      expect.arrayContaining(["module", "devices", "placement", "fail-over"]),
    );
  });

  test("the operator records which LINSTOR is the cluster's", async () => {
    const properties = await (await fetch(`${cluster.linstor.url}/v1/controller/properties`)).json();
    const { status } = await cluster.read("LinstorCluster", "linstorcluster");
    expect(status.linstorID).toBe(properties["Cluster/LocalID"]);
  });

  test("the archive is private, and holds no planted secret", async ({ onTestFinished }) => {
    // The second value is part of what every simulated pod logs.
    const stringData = { a: "canary-secret", b: "it runs no program" };
    await cluster.apply({
      apiVersion: "v1",
      kind: "Secret",
      metadata: { name: "s", namespace: cluster.namespace },
      stringData,
    });
    // The simulator keeps no error reports.
    const front = createServer(async ({ url }, response) => {
      const reports = '[{"exception_message":"wrong: canary-secret, canary-toml, postgres://u:canary-url@db"}]';
      response.end(url === "/v1/error-reports" ? reports : await (await fetch(cluster.linstor.url + url)).text());
    });
    onTestFinished(() => void front.close());
    const file = inFolder("support.tar.gz");
    const { unseen } = await report("--bundle", file, `--linstor-url=http://127.0.0.1:${await listen(front)}`);
    expect([unseen, statSync(file).mode & 0o777]).toEqual([[], 0o600]);

    const all = await output("tar", ["-xzOf", file]);
    expect(all.match(/.*(canary|runs no program).*/g)).toBeNull();
    for (const kept of [
      "This pod is simulated: [removed]",
      "postgres://u:[removed]@db",
      '"Aux/password": "[removed]"',
      "FILE_THIN",
      "linstor.toml",
    ]) {
      expect(all).toContain(kept);
    }
    const before = readFileSync(file);
    expect(await doctor(["--bundle", file])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("exists already"),
    });
    expect(readFileSync(file)).toEqual(before);
  });

  test("without permissions it says what it could not see, and finds no fault", async () => {
    const { code, of, unseen } = await report("--as=nobody", "--bundle", inFolder("blind.tar.gz"));
    expect([code, of("error"), existsSync(inFolder("blind.tar.gz"))]).toEqual([3, [], true]);
    expect(unseen).toEqual(expect.arrayContaining(["nodes", "secrets", "storageClasses", "pools"]));
  });

  test("with LINSTOR down, an expiring certificate is still found", async ({ onTestFinished }) => {
    await addOldCertificate();
    await cluster.linstor.down();
    onTestFinished(() => cluster.linstor.up());
    const { code, of, unseen } = await report("--bundle", inFolder("down.tar.gz"));
    expect([code, of("warning")]).toMatchObject([2, [{ check: "certificates", names: ["old"] }]]);
    expect(unseen).toContain("pools");
    expect(await output("tar", ["-tzf", inFolder("down.tar.gz")])).toContain("zea-support/objects/satellites.json");
  });

  test("every metric of Zea's in an alert or on the dashboard is in a real scrape", async ({ onTestFinished }) => {
    const { client, plane } = cluster;
    const read = async (url) => (await fetch(url)).text();
    await addOldCertificate();
    await expect.poll(() => read(cluster.operator().metricsUrl)).toContain('{secret="old"}');
    const ofOperator = await read(cluster.operator().metricsUrl);
    // It would take back the rights that the agent gets below.
    await cluster.killOperator("SIGTERM");
    expect((await report()).of("error")).toMatchObject([{ check: "controllers", names: ["operator"] }]);
    const running = new AbortController();
    const context = { client, plane, log: createLogger("error"), signal: running.signal };
    const driver = await installDriver({ ...context, namespace: "local", dist: dirname(program("zea")) });
    const bed = await startBed(plane, program("failover"));
    onTestFinished(async () => {
      await Promise.all([driver.stop(), bed.stop()]);
      running.abort();
    });

    const lvmReport = fileURLToPath(new URL("../fixtures/lvm/thin-snapshot.fullreport.json", import.meta.url));
    mkdirSync(inFolder("files"));
    const config = {
      "lvm-command-prefix": ["sh", "-c", 'cat "$0"', lvmReport],
      "device-classes": [
        { name: "files", default: true, type: "file", file: { directory: inFolder("files"), "size-gb": 1 } },
        { name: "thin", type: "thin", "volume-group": "vg0", "thin-pool": { name: "pool", "overprovision-ratio": 2 } },
      ],
    };
    const local = await Promise.all([driver.startController(), driver.startNode("node-1", config)]);
    const annotations = {
      "volume.kubernetes.io/selected-node": "node-1",
      "volume.kubernetes.io/storage-provisioner": "topolvm.io",
    };
    await cluster.apply(
      { apiVersion: "storage.k8s.io/v1", kind: "StorageClass", metadata: { name: "local" }, provisioner: "topolvm.io" },
      {
        ...{
          apiVersion: "v1",
          kind: "PersistentVolumeClaim",
          metadata: { name: "c", namespace: "default", annotations },
        },
        spec: {
          storageClassName: "local",
          accessModes: ["ReadWriteOnce"],
          resources: { requests: { storage: "8Mi" } },
        },
      },
    );

    // The counter of decisions has no series until there is one, so a node loses its quorum.
    const { moments, nodes, show, resources } = loadScenario("04-primary-partitioned", prefixed("m"));
    const cutOff = moments.findLast(({ line }) => /change device .*quorum:no/.test(line ?? ""));
    const lines = moments
      .slice(0, moments.indexOf(cutOff) + 1)
      .flatMap(({ node, line }) => (node === cutOff.node && line) || []);
    await Promise.all(nodes.map(bed.addNode));
    await bed.apply(...resources.flatMap((resource) => boundVolume(resource)));
    const drbd = bed.drbdsetup(cutOff.node);
    drbd.show(show);
    drbd.print(lines);
    const agent = await bed.startAgent(cutOff.node, drbd, ["--fail-over-timeout=1s"]);

    const urls = [...local.map(({ metricsUrl }) => metricsUrl), `${agent.url}/metrics`];
    const scrape = async () => [ofOperator, ...(await Promise.all(urls.map(read)))].join("\n");
    // Those that are left out have series only in the tests of schedules, split brains and capacity, which look them up.
    await expect
      .poll(
        async () => lacking(/^(zea|topolvm)_(?!schedule_|protect_|volume_inconsistent|node_loss_)/, await scrape()),
        {
          interval: 250,
        },
      )
      .toEqual([]);
    expect(await scrape()).toContain('zea_rollout_phase{phase="Complete"} 1');
  });
});
