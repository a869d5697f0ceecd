import { chmod, mkdtemp, readdir, rename, rm, stat, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { replace } from "../../src/cli/migrate/v1-replace.ts";
import { withoutSecrets } from "../../src/migrate/common/database-url.ts";
import { losses } from "../../src/migrate/common/inventory.ts";
import { Journal } from "../../src/migrate/common/journal.ts";
import { checkExport, sourceObstacle, versionObstacle } from "../../src/migrate/database/guards.ts";
import { convert } from "../../src/migrate/v1/convert.ts";
import { networkObstacles } from "../../src/migrate/v1/network-check.ts";
import { poolObstacles } from "../../src/migrate/v1/pool-check.ts";
import { secretFault } from "../../src/migrate/v1/preflight.ts";
import { issueAuthority, issueCertificate } from "../../src/runtime/x509.ts";
import { sandboxValidity } from "../../src/sandbox/control-plane.ts";
import { satellites } from "./v1-objects.ts";

const inventory = (items, offline = []) => ({ version: "1.26.2", items, offline });
const matching = (pattern) => pattern && expect.stringMatching(pattern);

test.each([
  ["etcd://e", "1.23.9", /came with 1.24.0/],
  ["etcd://e", "1.24.0", undefined],
  ["etcd://e", "1.33.3", undefined],
  ["etcd://e", "1.34.0-rc.1", /cannot read etcd/],
  ["jdbc:postgresql://h/d", "1.35.3", undefined],
])("%s under LINSTOR %s: %s", (url, version, expected) => {
  expect(versionObstacle(url, version)).toEqual(matching(expected));
});

test.each([
  ["", /would destroy it/],
  ["jdbc:h2:mem:linstor", /would destroy it/],
  ["jdbc:h2:/database/db", /would destroy it/],
  ["jdbc:h2:/data/scratch/db", /would destroy it/],
  ["jdbc:h2:file:/data/db", undefined],
  ["jdbc:mariadb://h/d", undefined],
  ["redis://h", /neither/],
])("a database that would go with the controller's pod is not moved: %j", (url, expected) => {
  const volumeMounts = [
    { name: "lasting", mountPath: "/data" },
    { name: "scratch", mountPath: "/data/scratch" },
  ];
  const volumes = [
    { name: "lasting", persistentVolumeClaim: { claimName: "db" } },
    { name: "scratch", emptyDir: {} },
  ];
  expect(sourceObstacle({ url, pod: { volumes }, container: { volumeMounts } })).toEqual(matching(expected));
});

test("an export that is cut short, or is of another database, is refused", () => {
  const before = inventory([
    { kind: "node", name: "a" },
    { kind: "volume", name: "pvc-1" },
  ]);
  const nodes = { name: "NODES", data: [{ node_name: "A" }] };
  const text = JSON.stringify({
    tables: [nodes, { name: "RESOURCE_DEFINITIONS", data: [{ resource_name: "PVC-1" }] }],
  });
  expect(Object.fromEntries(checkExport(text, before))).toEqual({ nodes: 1, resourcedefinitions: 1 });
  expect(() => checkExport(text.slice(0, -2), before)).toThrow("not a whole");
  expect(() => checkExport(JSON.stringify({ tables: [nodes] }), before)).toThrow("lacks volume pvc-1");
});

test("a comparison names what is missing, changed or newly offline, and accepts what is new", () => {
  const volume = (name, detail) => ({ kind: "volume", name, detail });
  const before = inventory([volume("a", "1 KiB"), volume("b", "1 KiB")], ["old"]);
  expect(losses(before, inventory([...before.items, volume("c", "1 KiB")], ["old"]))).toBeUndefined();
  expect(losses(before, inventory([volume("b", "2 KiB")], ["n"]))).toBe(
    "volume a is missing; volume b was 1 KiB and is 2 KiB; node n is offline",
  );
});

test("a program's output loses the password, however the URL holds it", () => {
  const forms = fc.constantFrom("etcd://u:#@e:1", "jdbc:x://h/d?user=u&password=#&a=b", "jdbc:h2:/d;PASSWORD=#;A=1");
  fc.assert(
    fc.property(forms, fc.stringMatching(/^Z[A-Z@:/ %]{5,12}$/), (form, password) => {
      const url = form.replace("#", encodeURIComponent(password));
      const text = withoutSecrets(`no driver for ${url}; login ${password} failed`, url);
      expect(text).toBe("no driver for ***; login *** failed");
    }),
    { seed: 1 },
  );
});

test("a replacement formats no disk, and adopts no pool that differs", () => {
  const storagePools = { lvmPools: [{ name: "thick", volumeGroup: "vg", devicePaths: ["/dev/sdb"] }] };
  const { objects } = convert([satellites({ storagePools })], { namespace: "zea" });
  const pool = (node, detail) => ({ kind: "pool", name: `thick on ${node}`, detail });
  const nodes = ["a", "b", "c"].map((name) => ({ metadata: { name } }));
  expect(
    poolObstacles(inventory([pool("a", "LVM vg"), pool("b", "LVM other")]), objects.at(-1), objects, nodes),
  ).toEqual([
    "pool thick on b is LVM other in LINSTOR, but LVM vg in the manifests",
    expect.stringContaining("pool thick on c does not exist yet, and Zea would format /dev/sdb"),
  ]);
});

test.each([
  [{ hostNetwork: true }, undefined],
  [{ podTemplate: { spec: { hostNetwork: true } } }, undefined],
  [{ hostNetwork: true, nodeSelector: { name: "a" } }, /satellites of b would leave/],
  [{}, /satellites of a.* b would leave/],
])("the satellites that v1 had must stay on the host's network: %j", (spec, expected) => {
  const [configuration, cluster] = convert([satellites()], { namespace: "zea" }).objects;
  const nodes = ["a", "b", "new"].map((name) => ({ metadata: { name, labels: { name } } }));
  const before = inventory(["a", "b"].map((name) => ({ kind: "node", name })));
  expect(networkObstacles(before, cluster, [{ ...configuration, spec }], nodes)[0]).toEqual(matching(expected));
});

test("Secrets that would lock volumes or clients out are refused", async () => {
  const spec = { linstorPassphraseSecret: "pass", apiTLS: { apiSecretName: "api" } };
  const authority = await issueAuthority({ commonName: "ca", ...sandboxValidity() });
  const faultOf = async (...hosts) => {
    const { cert } = await issueCertificate(authority, { commonName: "api", hosts, ...sandboxValidity() });
    return secretFault("api", { "tls.crt": btoa(cert) }, undefined, spec, "zea");
  };
  expect(await faultOf("old-cs.old.svc")).toMatch(/not valid for linstor-controller and linstor-controller.zea.svc/);
  expect(await faultOf("linstor-controller", "linstor-controller.zea.svc")).toBeUndefined();
  expect(secretFault("node", { "keystore.jks": "AA==" }, undefined, spec, "zea")).toMatch(/before Operator v1.8/);
  const [one, other] = ["AA==", "AQ=="].map((value) => ({ MASTER_PASSPHRASE: value }));
  expect(secretFault("pass", one, other, spec, "zea")).toMatch(/another passphrase/);
  expect(secretFault("pass", one, one, spec, "zea")).toBeUndefined();
});

test("a journal makes an empty directory private and hides it from git, but leaves one with other files alone", async () => {
  const folder = await mkdtemp(join(tmpdir(), "zea-journal-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  async function use() {
    await chmod(folder, 0o755);
    await new Journal(folder).locked(async () => {});
    return [(await stat(folder)).mode & 0o777, await readdir(folder)];
  }
  expect(await use()).toEqual([0o700, [".gitignore"]]);
  await rename(join(folder, ".gitignore"), join(folder, "cluster.yaml"));
  expect(await use()).toEqual([0o755, ["cluster.yaml"]]);
});

test("a journal is private, keeps a living process out, and does not quote a damaged file", async () => {
  const folder = await mkdtemp(join(tmpdir(), "zea-journal-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  const journal = new Journal(join(folder, "state"));
  await journal.locked(() => journal.record({ step: 1 }));
  expect([await journal.read(), await readdir(journal.directory)]).toEqual([
    { step: 1 },
    [".gitignore", "progress.json"],
  ]);
  const modes = await Promise.all(
    ["", "progress.json"].map(async (name) => (await stat(journal.path(name))).mode & 0o777),
  );
  expect(modes).toEqual([0o700, 0o600]);
  await writeFile(journal.path("lock"), String(process.ppid));
  await expect(journal.locked(async () => {})).rejects.toThrow(`process ${process.ppid} is working`);
  await writeFile(journal.path("progress.json"), "hunter2");
  await expect(journal.read()).rejects.toThrow(/^(?!.*hunter2).*is not the JSON/);
});

test("a replacement that another process has finished meanwhile is not run again over its saved database", async () => {
  const stateDir = await mkdtemp(join(tmpdir(), "zea-journal-"));
  onTestFinished(() => rm(stateDir, { recursive: true }));
  const journal = new Journal(stateDir);
  const nothing = { old: [], operators: [], pods: [], copies: [], manifests: [] };
  await journal.record({ ...nothing, clusterId: "one", namespace: "zea", before: inventory([]), savesDatabase: true });
  // The one request that comes between the first reading of the journal and its lock.
  const client = { get: () => journal.close("replaced").then(() => ({ metadata: { uid: "one" } })) };
  const flags = { stateDir, yes: true, kubeconfig: join(stateDir, "none") };
  await expect(replace({ client }, flags)).rejects.toThrow("finished replacement");
  expect(await readdir(stateDir)).toEqual(["replaced.json"]);
});
