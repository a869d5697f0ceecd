// The kustomize base on a real API server and controller manager, with the built programs under their own accounts.
// There are no kubelets, so the test starts the programs. Each test goes on from the one before.
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { KEPT } from "../../src/render/kept.ts";
import { NFS_REACTOR_CONFIG, NFS_SERVICE } from "../../src/render/names.ts";
import { startDaemon } from "../../src/sandbox/daemon.ts";
import { secureMetricsTests } from "../local/secure-metrics.ts";
import { until, useControlPlane } from "../support/control-plane.ts";
import { program } from "../support/programs.ts";
import { rawBlockTests } from "./raw-block.ts";
import { render, root } from "./render.ts";

const namespace = "piraeus-datastore";
const IN = `--namespace=${namespace}`;
const ALLOW = "zea.piraeus.io/allow-deletion=true";
const POLICIES = "validatingadmissionpolicies,validatingadmissionpolicybindings";
const OURS = "--selector=app.kubernetes.io/component=zea-deletion-protection";
const [BASE, CLUSTER] = ["deploy", "deploy/cluster"].map((path) => `--kustomize=${join(root, path)}`);
const DATABASE = "internal.linstor.linbit.com";
const NEEDED = [
  `namespace/${namespace}`,
  ...["linstorclusters", "linstorsatellites", "linstorsatelliteconfigurations", "linstornodeconnections"].map(
    (plural) => `crd/${plural}.piraeus.io`,
  ),
  "crd/logicalvolumes.topolvm.io",
  "logicalvolume/data",
  `volumes.${DATABASE}/row`,
  "linstorcluster/linstorcluster",
  "linstorsatelliteconfiguration/file-pool",
  "secret/my-passphrase",
  "secret/zea-linstor-internal-ca",
  `configmap/${NFS_REACTOR_CONFIG}`,
  `service/${NFS_SERVICE}`,
];

const plane = useControlPlane({ controllerManager: { controllers: "namespace,garbagecollector,serviceaccount" } });
const daemons = [];
afterAll(() => Promise.all(daemons.map((daemon) => daemon.stop())));

const object = (kind, name, rest) => ({ apiVersion: "v1", kind, metadata: { name, namespace }, ...rest });
const passphrase = object("Secret", "my-passphrase", { stringData: { MASTER_PASSPHRASE: "open sesame" } });
const attempt = async (...args: string[]) => (await plane.tryKubectl([...args, IN, "--wait=false"])).stderr;
const uids = async () =>
  (await plane.get(IN, ...NEEDED)).items.map(({ metadata }) => metadata.deletionTimestamp ?? metadata.uid);

async function start(name, args: string[], env = {}) {
  const { kubeconfig } = await plane.account(namespace, `zea-${name}`);
  const all = [program(name), `--kubeconfig=${kubeconfig}`, "--health-probe-bind-address=0", ...args];
  const daemon = await startDaemon({
    name: `${name}-${daemons.length}`,
    file: process.execPath,
    args: all,
    folder: plane.folder,
    env,
  });
  daemons.push(daemon);
  return daemon;
}

/** Runs both controllers with the base's own flags, until they have installed their policies. */
async function runControllers() {
  const extra = { operator: ["--no-webhook"], "local-controller": ["--csi-socket=", "--metrics-bind-address=0"] };
  for (const [name, more] of Object.entries(extra)) {
    const { args } = (await plane.get(`deployment/zea-${name}`, IN)).spec.template.spec.containers[0];
    const daemon = await start(name, [...args, ...more]);
    await until(() => daemon.log().includes("deletion protection is installed"), { signal: daemon.crashed });
    await daemon.stop();
  }
}

beforeAll(() => plane.kubectl("apply", "--server-side", BASE));

secureMetricsTests(plane, start);

test("the controllers write their policies once, and not again at a restart", async () => {
  const writes = async () =>
    (
      await Promise.all(
        ["operator", "local-controller"].map((name) =>
          plane.writesBy(`system:serviceaccount:${namespace}:zea-${name}`),
        ),
      )
    )
      .flat()
      .filter((write) => JSON.stringify(write).includes("validatingadmissionpolic"));
  await runControllers();
  const first = await writes();
  expect(first).toHaveLength(4);
  await runControllers();
  expect(await writes()).toEqual(first);
});

rawBlockTests(plane, start);

describe("uninstalling", () => {
  let before: string[];

  beforeAll(async () => {
    const schema = { openAPIV3Schema: { type: "object" } };
    await plane.apply({
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: `volumes.${DATABASE}` },
      spec: {
        group: DATABASE,
        scope: "Cluster",
        names: { kind: "Volumes", plural: "volumes" },
        versions: [{ name: "v1", served: true, storage: true, schema }],
      },
    });
    await plane.kubectl("wait", "crds", "--all", "--for=condition=Established");
    await plane.kubectl("apply", "--server-side", CLUSTER);
    const spec = { name: "data", nodeName: "a", size: "1Gi" };
    await plane.apply(
      passphrase,
      object("Secret", "zea-linstor-internal-ca"),
      { apiVersion: `${DATABASE}/v1`, kind: "Volumes", metadata: { name: "row" } },
      { apiVersion: "topolvm.io/v1", kind: "LogicalVolume", metadata: { name: "data" }, spec },
      object("ConfigMap", NFS_REACTOR_CONFIG, { data: { "pvc-1.toml": "" } }),
      object("Service", NFS_SERVICE, { spec: { ports: [999, 1000].map((port) => ({ name: `p${port}`, port })) } }),
    );
    for (const crd of ["crd/linstorclusters.piraeus.io", "crd/logicalvolumes.topolvm.io"]) {
      const isRefused = async () => (await attempt("delete", crd, "--dry-run=server")).includes("Zea keeps this");
      await until(isRefused, { what: `the policy for ${crd}` });
    }
    before = await uids();
  });

  test("all else can be deleted as ever", async () => {
    const elsewhere = { ...passphrase, metadata: { name: "my-passphrase", namespace: "other" } };
    const own = { apiVersion: "piraeus.io/v1", kind: "LinstorSatelliteConfiguration", metadata: { name: "own" } };
    const plain = [object("Secret", "plain"), object("ConfigMap", "plain"), own, elsewhere];
    await plane.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "other" } }, ...plain);
    const list = JSON.stringify({ apiVersion: "v1", kind: "List", items: plain });
    expect(await plane.tryKubectl(["delete", "--filename=-"], list)).toMatchObject({ code: 0, stderr: "" });
    await plane.kubectl("delete", "namespace/other", "--wait=false");
  });

  test("LINSTOR's own account can delete a table, as its migrations do", async () => {
    const user = `system:serviceaccount:${namespace}:linstor-controller`;
    const asAdmin = ["delete", `crd/volumes.${DATABASE}`, "--dry-run=server", "--as-group=system:masters"];
    expect(await plane.kubectl(...asAdmin, `--as=${user}`)).toContain("deleted");
    expect(await attempt(...asAdmin, `--as=${user}-2`)).toContain("LINSTOR's database");
  });

  test("a cluster that may have volumes is not deleted in the foreground, even if its deletion is allowed", async () => {
    const name = "linstorcluster/linstorcluster";
    const remove = async (how) =>
      (await plane.tryKubectl(["delete", name, "--dry-run=server", `--cascade=${how}`])).stderr;
    const count = (numberOfVolumes) =>
      plane.kubectl(
        "patch",
        name,
        "--subresource=status",
        "--type=merge",
        "-p",
        JSON.stringify({ status: { numberOfVolumes } }),
      );
    await plane.kubectl("annotate", name, ALLOW);
    expect(await remove("foreground")).toContain("Delete it in the background");
    await count(1);
    expect(await remove("foreground")).toContain("Delete it in the background");
    expect(await remove("background")).toBe("");
    await count(0);
    expect(await remove("foreground")).toBe("");
    await plane.kubectl("annotate", name, ALLOW.replace("=true", "-"));
  });

  test.each([
    ["the base, without a selector", ["delete", BASE]],
    ["the base, a second time", ["delete", BASE]],
    ["the cluster's folder", ["delete", CLUSTER]],
    ["a plain manifest", ["delete", `--filename=${join(root, "deploy/local/crds.yaml")}`]],
    ["LINSTOR's database", ["delete", `crd/volumes.${DATABASE}`]],
    ["the namespace", ["delete", `namespace/${namespace}`]],
    ["everything in the namespace", ["delete", "secrets,configmaps,services", "--all"]],
    ["all Secrets in one request", ["delete", `--raw=/api/v1/namespaces/${namespace}/secrets`]],
  ])("deleting %s costs nothing that a volume needs", async (_what, args) => {
    expect(await attempt(...args)).toContain("Zea keeps this");
    expect(await uids()).toEqual(before);
  });

  test("the programs are gone by then, and installing again picks everything up", async () => {
    expect((await plane.get("deployments,daemonsets", IN, "--selector=app.kubernetes.io/name=zea")).items).toEqual([]);
    await plane.kubectl("apply", "--server-side", BASE);
    expect(await uids()).toEqual(before);
  });

  test.each(["secret/my-passphrase", "crd/logicalvolumes.topolvm.io", `crd/volumes.${DATABASE}`])(
    "the refusal for %s gives a command that lifts it, and only for that object",
    async (name) => {
      const [, command] = /first run: kubectl (.*)/.exec(await attempt("delete", name, "--dry-run=server"));
      await plane.kubectl(...command.split(" "));
      expect(await plane.kubectl("delete", name, IN, "--dry-run=server")).toContain("deleted");
      expect(await attempt("delete", "crd/linstorclusters.piraeus.io", "--dry-run=server")).toContain("Zea keeps this");
      await plane.kubectl("annotate", name, IN, ALLOW.replace("=true", "-"));
    },
  );

  test("the manual's commands remove everything, with no program running, and the namespace does not hang", async () => {
    await plane.kubectl("delete", BASE, "--selector=!zea.piraeus.io/keep", "--ignore-not-found");
    const kept = `--selector=${Object.keys(KEPT.labels)}`;
    await plane.kubectl("annotate", "crds", kept, ALLOW);
    await plane.kubectl("annotate", "namespace", namespace, ALLOW);
    await plane.kubectl("delete", "crds,storageclasses,csidrivers,priorityclasses", kept, "--timeout=2m");
    await plane.kubectl("delete", "namespace", namespace, "--timeout=2m");
    await plane.kubectl("delete", POLICIES, OURS);
    expect((await plane.get(`crds,${POLICIES}`)).items.map(({ metadata }) => metadata.name)).toEqual([
      `volumes.${DATABASE}`,
    ]);
  });
});

test("the chart's value leaves the protection out", async () => {
  const { pods } = await render({ local: { enabled: true }, admissionPolicies: { deletionProtection: false } });
  expect(JSON.stringify(pods)).not.toContain("--deletion-protection");
});
