import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { logicalVolumeCrd } from "../../src/api/logical-volume.ts";
import { writeYaml } from "../../src/kube/model/yaml.ts";
import { oldOperator, webhook } from "./installations.ts";

export const DRIVER = "topolvm.cybozu.com";

function workload(kind, name) {
  const labels = { app: name };
  const template = { metadata: { labels }, spec: { containers: [{ name, image: "t.test/t", command: [`/${name}`] }] } };
  const { apiVersion } = oldOperator();
  return { apiVersion, kind, metadata: { name }, spec: { selector: { matchLabels: labels }, template } };
}

/** Writes a chart with the outline of TopoLVM's under its legacy name, and gives its path. Its pods do nothing. */
export function imitatedChart(folder) {
  const chart = join(folder, "old-chart");
  const rules = [
    { apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["persistentvolumeclaims"] },
  ];
  const objects = [
    logicalVolumeCrd(DRIVER),
    {
      apiVersion: "storage.k8s.io/v1",
      kind: "CSIDriver",
      metadata: { name: DRIVER },
      spec: { attachRequired: false, podInfoOnMount: true },
    },
    { apiVersion: "storage.k8s.io/v1", kind: "StorageClass", metadata: { name: "local" }, provisioner: DRIVER },
    { apiVersion: "scheduling.k8s.io/v1", kind: "PriorityClass", metadata: { name: "topolvm" }, value: 1_000_000 },
    {
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name: "lvmd-0" },
      data: { "lvmd.yaml": "device-classes:\n- name: ssd\n" },
    },
    workload("Deployment", "topolvm-controller"),
    workload("DaemonSet", "topolvm-node"),
    workload("DaemonSet", "topolvm-scheduler"),
    webhook("MutatingWebhookConfiguration", `pvc-hook.${DRIVER}`, "/pvc/mutate", rules),
  ];
  mkdirSync(join(chart, "templates"), { recursive: true });
  writeFileSync(join(chart, "Chart.yaml"), writeYaml({ apiVersion: "v2", name: "topolvm", version: "1.0.0" }));
  writeFileSync(join(chart, "templates", "all.yaml"), objects.map((one) => writeYaml(one)).join("---\n"));
  return chart;
}
