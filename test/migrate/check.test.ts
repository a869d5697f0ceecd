import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { crds } from "../../src/api/crds.ts";
import { parseYaml, writeYaml } from "../../src/kube/model/yaml.ts";
import { readRelease } from "../../src/migrate/check/helm.ts";
import { checkTakeOver } from "../../src/migrate/check/report.ts";
import { configuration, isWorkload, jsonPatch } from "../render/fixtures.ts";
import { hasShared, sharedPath } from "../support/shared.ts";
import { imitated, oldOperator } from "./installations.ts";

function check(changes = {}, { objects } = imitated()) {
  const all = (wanted) => objects.filter(({ kind }) => kind === wanted);
  const snapshot = {
    ...{ namespace: "piraeus-datastore", crds: crds(), hasV1: false, releases: [], unseen: [] },
    ...{ connections: [], volumes: [], storageClasses: [], webhooks: [], pods: [], configMaps: [] },
    clusters: all("LinstorCluster"),
    configurations: all("LinstorSatelliteConfiguration"),
    satellites: all("LinstorSatellite"),
    nodes: all("Node"),
    workloads: objects.filter(isWorkload),
    ...changes,
  };
  const { findings, verdict } = checkTakeOver(snapshot);
  return { verdict, findings: findings.filter(({ id }) => id !== "images-held") };
}

const stopped = (deployment) => ({ ...deployment, spec: { ...deployment.spec, replicas: 0 } });
const withOperator = (container) => ({
  workloads: [...imitated().objects.filter(isWorkload), stopped(oldOperator(undefined, container))],
});
const found = (id, severity, message, ...fix) =>
  expect.objectContaining({ id, severity, message: expect.stringMatching(message), ...(fix.length > 0 && { fix }) });

function release(name, ...objects) {
  const record = { chart: { metadata: { name } }, manifest: objects.map((one) => writeYaml(one)).join("---\n") };
  const packed = Buffer.from(gzipSync(JSON.stringify(record)).toString("base64")).toString("base64");
  return readRelease({
    metadata: { name, namespace: "piraeus-datastore", labels: { name } },
    data: { release: packed },
  });
}

test("a sound installation whose operator is gone is clear, unless something could not be seen", () => {
  expect(check()).toEqual({ verdict: "Clear", findings: [] });
  expect(check({ unseen: [{ resource: "pods", misses: "pods" }] }).verdict).toBe("Incomplete");
});

test("a newer operator blocks, and its settings are handed on", () => {
  const container = { image: "r.test/piraeus-operator:v2.13.0", args: ["-pull-secret", "regcred"] };
  expect(check(withOperator(container)).findings).toEqual([
    found("piraeus-newer", "error", /2\.13\.0/),
    found("manifest-would-delete", "warning", /linstorclusters.piraeus.io/),
    found(
      "operator-settings",
      "warning",
      /PULL_SECRET/,
      `--set-json 'replicated.operator.env=[{"name":"PULL_SECRET","value":"regcred"}]'`,
    ),
  ]);
  expect(check(withOperator({ image: "r.test/piraeus-operator:v2.12.9" })).verdict).toBe("Clear");
});

test("a newer LINSTOR, a failing patch and a node that does not qualify are named", () => {
  expect(
    check(
      {},
      imitated({
        patches: [
          jsonPatch(
            { name: "linstor-controller", kind: "Deployment" },
            { op: "replace", path: "/spec/template/spec/containers/0/image", value: "r.test/s:v1.40.0" },
            { op: "replace", path: "/spec/template/spec/initContainers/0/image", value: "r.test/s:v1.40.0" },
          ),
        ],
      }),
    ).findings,
  ).toEqual([
    found("render-problem", "error", /1\.40\.0 needs satellites of that version/),
    found("linstor-newer", "warning", /1\.40\.0/),
  ]);
  const patches = [jsonPatch({ kind: "DaemonSet" }, { op: "remove", path: "/spec/nothing" })];
  expect(check({ configurations: [configuration("p", { patches })] }).findings).toEqual([
    found("render-problem", "error", /spec.patches\[0\]/, "kubectl edit linstorsatelliteconfiguration/p"),
  ]);
  const installation = imitated();
  installation.objects[0].spec.taints = [{ key: "dedicated", effect: "NoExecute" }];
  expect(check({}, installation).findings).toEqual([found("satellite-unwanted", "warning", /taint dedicated/)]);
});

test("every field that would disappear is listed, in objects and in the installed CRD, and free-form ones are not", () => {
  const installed = crds();
  const { properties } = installed[1].spec.versions[0].schema.openAPIV3Schema.properties.spec;
  properties.storagePools.items.properties.novel = { type: "string" };
  properties.podTemplate.properties = { anything: { type: "string" } };
  const spec = {
    podTemplate: { spec: { hostNetwork: true } },
    storagePools: [{ name: "pool1", filePool: {}, novel: "x" }],
    "a/b": 1,
  };
  const patch = '[{"op":"remove","path":"/spec/storagePools/0/novel"},{"op":"remove","path":"/spec/a~1b"}]';
  expect(check({ crds: installed, configurations: [configuration("c", spec)] }).findings).toEqual([
    found(
      "field-dropped",
      "error",
      /^spec.storagePools\[0\].novel, spec\["a\/b"\] would/,
      `kubectl patch linstorsatelliteconfigurations.piraeus.io/c --type=json -p '${patch}'`,
    ),
    found("field-unsupported", "note", /have spec.storagePools\[\].novel$/),
  ]);
});

test.skipIf(!hasShared)("no field of Piraeus's or TopoLVM's own CRDs would disappear", () => {
  const files = [
    ...crds().map(({ spec }) => `piraeus.io_${spec.names.plural}.yaml`),
    "topolvm/topolvm.io_logicalvolumes.yaml",
  ];
  expect(
    check({ crds: files.map((file) => parseYaml(readFileSync(sharedPath("schemas", file), "utf8"))) }).findings,
  ).toEqual([]);
});

test("a release is judged by its own manifest, and by the marks on its objects if that cannot be read", () => {
  const [crd] = crds();
  const annotated = (annotations) => ({ ...crd, metadata: { ...crd.metadata, annotations } });
  const secret = { kind: "Secret", metadata: { name: "phrase" } };
  const releases = [
    release("kept", annotated({ "helm.sh/resource-policy": "keep" })),
    release("op", crd),
    release("config", secret),
  ];
  expect(check({ releases }, imitated({ linstorPassphraseSecret: "phrase" })).findings).toEqual([
    found("helm-would-delete", "error", /delete CustomResourceDefinition linstorclusters/),
    found("helm-would-delete", "warning", /Secret phrase.* Keep the release/),
  ]);
  const marked = annotated({ "meta.helm.sh/release-name": "op", "meta.helm.sh/release-namespace": "x" });
  expect(check({ releases: undefined, crds: [marked] }).verdict).toBe("Blocked");
  const damaged = readRelease({ metadata: { name: "r", namespace: "x" }, data: { release: "AAAA" } });
  expect(check({ releases: [damaged] }).findings).toEqual([found("helm-unreadable", "warning", /cannot be read/)]);
});
