import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { WARNING_DAYS } from "../../src/decide/pools/trend.ts";
import { hasLabels } from "../../src/kube/model/labels.ts";
import { renderAll } from "../../src/render/all.ts";
import { loadImages } from "../../src/render/images.ts";
import { run } from "../../src/runtime/subprocess.ts";
import { render, template } from "../install/render.ts";
import { promtool } from "../support/promtool.ts";
import { dashboard, fileOf, lacking, ruleFiles, rules, targets } from "./queries.ts";

const folder = mkdtempSync(join(tmpdir(), "zea-rules-"));
afterAll(() => rmSync(folder, { recursive: true }));

async function expectToPass(command: string[], content?: object) {
  const file = join(folder, "input.json");
  if (content) writeFileSync(file, JSON.stringify(content));
  const { code, stdout, stderr } = await run(promtool, content ? [...command, file] : command);
  expect(code, stdout + stderr).toBe(0);
}

const pool = (free, driver = "LVM", total = 100) => ({
  [`linstor_storage_pool_capacity_free_bytes{node="a",storage_pool="p",driver="${driver}"}`]: free,
  [`linstor_storage_pool_capacity_total_bytes{node="a",storage_pool="p",driver="${driver}"}`]: total,
});
const local = (values) =>
  Object.fromEntries(Object.entries(values).map(([name, value]) => [`${name}{node="a",device_class="c"}`, value]));
const group = (free) => local({ topolvm_volumegroup_available_bytes: free, topolvm_volumegroup_size_bytes: 100 });
const thin = (data, metadata) =>
  local({ topolvm_thinpool_data_percent: data, topolvm_thinpool_metadata_percent: metadata });
const quorum = (a, b) => ({ 'drbd_device_quorum{name="v",node="a"}': a, 'drbd_device_quorum{name="v",node="b"}': b });
const suspended = (value, primary) => ({
  'drbd_resource_suspended{name="v",node="a"}': value,
  'drbd_resource_role{name="v",node="a",drbd_resource_role="Primary"}': primary,
});
const link = (state, value = 1) => ({
  [`drbd_connection_state{name="v",node="a",drbd_connection_state="${state}"}`]: value,
});
const disk = (state) => ({ [`drbd_device_state{name="v",node="a",drbd_device_state="${state}"}`]: 1 });
const replicas = (name, leader, standby = 0) => ({ [`${name}{pod="1"}`]: leader, [`${name}{pod="2"}`]: standby });
const leading = replicas("zea_operator_leader", 1);
const volume = { 'linstor_volume_state{resource="pvc-1",node="a"}': 1 };
const pv = (handle) => ({ [`kube_persistentvolume_info{csi_volume_handle="${handle}"}`]: 1 });
const cron = (values, name = "zea-backup") =>
  Object.fromEntries(
    Object.entries(values).map(([key, value]) => [`kube_cronjob_${key}_time{namespace="n",cronjob="${name}"}`, value]),
  );
const phase = (name, value) => ({ [`zea_rollout_phase{phase="${name}"}`]: value });
const fullIn = (kind, seconds) => ({ [`zea_pool_full_in_seconds{kind="${kind}",node="a",pool="p"}`]: seconds });
const fillsSoon = (kind, other) => [
  'node="a", pool="p"',
  [fullIn(kind, WARNING_DAYS * 86_400 - 1)],
  [fullIn(other, 60), ...[WARNING_DAYS * 86_400, 0, "NaN", "Inf"].map((seconds) => fullIn(kind, seconds))],
];
const unplaced = (noRoom, noNode) => ({
  'zea_node_loss_unplaced_replicas{reason="NoRoom"}': noRoom,
  'zea_node_loss_unplaced_replicas{reason="NoNode"}': noNode,
});
const ofPool = 'node="a", storage_pool="p"';
const ofClass = 'node="a", device_class="c"';

/** Three hours of series that make each alert fire with these labels, and of near misses that leave it silent. */
const CASES = {
  ZeaVolumeQuorumLost: ['name="v"', [quorum(0, 0)], [quorum(0, 1), quorum(0, "1x178 0 0")]],
  ZeaVolumeSuspended: [
    'name="v", node="a"',
    [
      { ...suspended(1, 1), ...quorum(0, 1) },
      { ...suspended(1, 1), ...quorum(1, 1) },
    ],
    [suspended(1, 0), suspended(0, 1), suspended("0x178 1 1", 1), { ...suspended(1, 1), ...quorum(0, 0) }],
  ],
  ZeaVolumeDegraded: [
    'name="v"',
    [
      link("Connecting"),
      disk("Inconsistent"),
      { ...disk("Diskless"), 'drbd_device_unintentionaldiskless{name="v",node="a"}': 1 },
    ],
    [
      { ...link("Connected"), ...link("Connecting", 0), ...disk("Diskless"), ...disk("UpToDate") },
      link("Connecting", "0x170 1x10"),
    ],
  ],
  ZeaVolumeNotRedundant: [
    'reason="NoPlaceForReplica"',
    [{ 'zea_volumes_lacking_redundancy{reason="NoPlaceForReplica"}': 2 }],
    [{ 'zea_volumes_lacking_redundancy{reason="Copying"}': 2 }],
  ],
  ZeaVolumeStandAlone: [
    'name="v", node="a"',
    [link("StandAlone")],
    [{ ...link("Connecting"), ...link("StandAlone", 0) }],
  ],
  ...Object.fromEntries(
    ["SplitBrain", "ReplicasDiffer"].map((reason, index, both) => {
      const fault = (one) => ({ [`zea_volume_inconsistent{name="v", claim="a/b", reason="${one}"}`]: 1 });
      return [`ZeaVolume${reason}`, ['name="v", claim="a/b"', [fault(reason)], [fault(both[1 - index])]]];
    }),
  ),
  ZeaPoolFilling: [ofPool, [pool(19)], [pool(21), pool(0, "DISKLESS", 0), pool("NaN", "LVM", "NaN")]],
  ZeaThinPoolAlmostFull: [ofPool, [pool(9, "LVM_THIN"), pool(0, "ZFS_THIN")], [pool(11, "LVM_THIN"), pool(0)]],
  ZeaPoolFillsSoon: fillsSoon("replicated", "local"),
  ZeaNoRoomForNodeLoss: ["", [unplaced(2, 0)], [unplaced(0, 2)]],
  ZeaPoolFailing: [
    ofPool,
    [pool(0, "LVM_THIN", 0)],
    [pool(0, "LVM_THIN"), pool(0, "DISKLESS", 0), pool("NaN", "LVM", "NaN")],
  ],
  ZeaSatelliteOffline: [
    'node="a"',
    [0, 3].map((state) => ({ 'linstor_node_state{node="a",nodetype="SATELLITE"}': state })),
    [
      {
        'linstor_node_state{node="a",nodetype="SATELLITE"}': 2,
        'linstor_node_state{node="b",nodetype="CONTROLLER"}': 0,
      },
    ],
  ],
  ZeaLinstorDown: [
    "",
    [{ ...leading, ...replicas("zea_linstor_up", 0) }],
    [
      { ...leading, ...replicas("zea_linstor_up", 1) },
      { ...replicas("zea_operator_leader", 0), ...replicas("zea_linstor_up", 0) },
    ],
  ],
  ZeaOperatorDown: ["", [{}, replicas("zea_operator_leader", 0)], [leading]],
  ZeaClusterNotReady: [
    "",
    [{ ...replicas("zea_linstor_up", 1), ...replicas("zea_cluster_ready", 0) }],
    [1, 0].map((value) => ({ ...replicas("zea_linstor_up", value), ...replicas("zea_cluster_ready", value) })),
  ],
  ZeaFailoverAgentDown: [
    'node="a"',
    ["up", "zea_failover_drbd_trusted", "zea_failover_api_reachable"].map((name) => ({
      [`${name}{job="ha-controller",node="a"}`]: 0,
    })),
    [{ 'up{job="ha-controller",node="a"}': 1, 'up{job="other",node="a"}': 0 }],
  ],
  ZeaRolloutStuck: [
    "",
    [phase("Failed", 1), phase("Waiting", 1)],
    [phase("Paused", 1), phase("Failed", 0), phase("Waiting", "1x100 0x5 1x75"), phase("Waiting", "_x100 1x80")],
  ],
  ZeaCertificateExpiring: [
    'secret="s"',
    [0, 6 * 86_400].map((time) => ({ 'zea_certificate_expiry_timestamp_seconds{secret="s"}': time })),
    [{ 'zea_certificate_expiry_timestamp_seconds{secret="s"}': 8 * 86_400 }],
  ],
  ZeaOrphanedVolumes: [
    "",
    [{ ...volume, ...pv("pvc-2") }],
    [volume, { ...volume, ...pv("pvc-1") }, { ...volume, ...pv("pvc-1/0") }],
  ],
  ZeaMetricsMissing: [
    'job="linstor-satellite", node="a"',
    [{ 'up{job="linstor-satellite",node="a"}': 0 }],
    [{ 'up{job="linstor-satellite",node="a"}': 1 }],
  ],
  ZeaLocalVolumeUnhealthy: [
    ofClass,
    [local({ zea_local_unhealthy_volumes: 1 })],
    [local({ zea_local_unhealthy_volumes: 0 })],
  ],
  ZeaLocalClassFilling: [
    ofClass,
    [group(9)],
    [group(11), { ...group(0), ...local({ topolvm_thinpool_size_bytes: 99 }) }],
  ],
  ZeaLocalThinPoolFilling: [ofClass, [thin(81, 1), thin(1, 81)], [thin(79, 79)]],
  ZeaLocalThinPoolAlmostFull: [ofClass, [thin(91, 1), thin(1, 91)], [thin(89, 89)]],
  ZeaLocalClassFillsSoon: fillsSoon("local", "replicated"),
  ZeaLocalClassLost: [
    ofClass,
    [local({ zea_local_device_class_ready: "1x60 0x120" })],
    [0, 1].map((value) => local({ zea_local_device_class_ready: value })),
  ],
  ZeaLocalNodeDown: [
    'node="a"',
    ["up", "zea_local_node_ready"].map((name) => ({ [`${name}{job="zea-local-node",node="a"}`]: 0 })),
    [{ 'up{job="zea-local-node",node="a"}': 1, 'zea_local_node_ready{node="a"}': 1 }],
  ],
  ZeaLocalControllerDown: [
    "",
    [{}, replicas("zea_local_controller_leader", 0)],
    [replicas("zea_local_controller_leader", 1)],
  ],
  ZeaLocalOrphanedVolumes: [
    'node="a"',
    [local({ zea_local_orphaned_volumes: 2 })],
    [local({ zea_local_orphaned_volumes: 0 })],
  ],
  ZeaScheduleFailing: [
    'schedule="a/b"',
    [{ 'zea_schedule_failing{schedule="a/b"}': 1 }, { 'zea_schedule_next_run_timestamp_seconds{schedule="a/b"}': 60 }],
    [{ 'zea_schedule_failing{schedule="a/b"}': 0, 'zea_schedule_next_run_timestamp_seconds{schedule="a/b"}': 10_500 }],
  ],
  ZeaProtectControllerDown: [
    "",
    [{}, replicas("zea_protect_controller_leader", 0)],
    [replicas("zea_protect_controller_leader", 1)],
  ],
  ZeaBackupOverdue: [
    'namespace="n"',
    [
      cron({ status_last_schedule: 9 }),
      cron({ status_last_schedule: 9, status_last_successful: 5 }),
      cron({ next_schedule: 60 }),
    ],
    [
      cron({ status_last_schedule: 9, status_last_successful: 20, next_schedule: 86_400 }),
      cron({ status_last_schedule: 9 }, "other"),
    ],
  ],
};

describe.skipIf(!promtool)("by promtool", () => {
  test("each alert fires when it should, and stays silent when it should not", async () => {
    expect(Object.keys(CASES)).toEqual(rules.map(({ alert }) => alert));
    const tests = rules.flatMap(({ alert, labels: { severity } }) => {
      const [labels, firing, silent] = CASES[alert];
      const sample = {
        labels: `ALERTS{alertname="${alert}", alertstate="firing", severity="${severity}", ${labels}}`,
        value: 1,
      };
      return [...firing, ...silent].map((series, index) => ({
        name: `${alert} ${index}`,
        interval: "1m",
        input_series: Object.entries(series).map(([series, value]) => ({
          series,
          values: `${value}`.includes("x") ? value : `${value} `.repeat(181).trim(),
        })),
        promql_expr_test: [
          {
            expr: `ALERTS{alertname="${alert}", alertstate="firing"}`,
            eval_time: "3h",
            exp_samples: index < firing.length ? [sample] : [],
          },
        ],
      }));
    });
    await expectToPass(["test", "rules"], { rule_files: ruleFiles, evaluation_interval: "30m", tests });
  });

  test("the rules, the dashboard's queries and the plain scrape job parse", async () => {
    const recorded = targets.map(({ expr }, index) => ({
      record: `q${index}`,
      expr: expr.replaceAll("$__rate_interval", "5m"),
    }));
    await expectToPass(["check", "rules", ...ruleFiles], { groups: [{ name: "dashboard", rules: recorded }] });
    // Debian builds promtool without Kubernetes discovery.
    const [{ kubernetes_sd_configs: _, ...job }] = parse(
      readFileSync(fileOf("scrape-configs.yaml"), "utf8"),
    ).scrape_configs;
    await expectToPass(["check", "config"], { scrape_configs: [job] });
  });
});

test("the runbook has an entry for each alert, and no other", () => {
  const runbook = readFileSync(new URL("../../docs/runbook.md", import.meta.url), "utf8");
  const entries = [...runbook.matchAll(/^### (\w+)\n\n\*\*(\w+), after (\w+)\.\*\*/gm)].map((match) => match.slice(1));
  expect(entries).toEqual(rules.map((rule) => [rule.alert, rule.labels.severity, rule.for]));
});

test("LINSTOR's metrics are found with their labels in a recorded scrape", () => {
  expect(
    lacking(/^linstor_/, readFileSync(new URL("../fixtures/linstor-metrics.txt", import.meta.url), "utf8")),
  ).toEqual([]);
});

test("a metric or a label that a scrape lacks is noticed", () => {
  const used = [{ expr: 'sum by (a, b) (zea_x{c="1"}) + zea_y', shown: "{{d}}" }];
  expect(lacking(/^zea_/, '# TYPE zea_y gauge\nzea_x{a="1"} 1', used)).toEqual([
    "zea_x{c}",
    "zea_x{b}",
    "zea_x{d}",
    "zea_y",
  ]);
});

describe("the chart", () => {
  const monitoring = ({ objects }) =>
    objects.filter(({ metadata }) => metadata.labels?.["app.kubernetes.io/component"] === "monitoring");

  test("has no monitoring unless asked", async () => {
    expect(monitoring(await render({ local: { enabled: true } }))).toEqual([]);
  });

  test("ships the monitors, rules and dashboard under the user's labels and namespace", async () => {
    const chart = await render({
      local: { enabled: true },
      backup: { enabled: true, existingClaim: "c" },
      monitoring: {
        ...{ enabled: true, namespace: "watch", labels: { release: "p" }, dashboard: { namespace: "grafana" } },
        rules: { disabled: ["ZeaPoolFilling"], alertLabels: { team: "disks" }, runbookUrl: "https://example.com/r" },
      },
    });
    const found = monitoring(chart).map(
      ({ metadata: { namespace, name, labels } }) => `${namespace}/${name} ${labels.release}`,
    );
    const monitors = [
      "operator",
      "ha-controller",
      "linstor-controller",
      "linstor-satellite",
      "local-controller",
      "local-node",
      "protect-controller",
    ];
    expect(found.sort()).toEqual(
      ["grafana/zea-dashboard p", "watch/zea p", ...monitors.map((one) => `watch/zea-${one} p`)].sort(),
    );
    expect(JSON.parse(chart.find("ConfigMap", "zea-dashboard").data["zea.json"])).toEqual(dashboard);
    expect(chart.find("PrometheusRule", "zea").spec.groups.flatMap(({ rules }) => rules)).toEqual(
      rules
        .filter(({ alert }) => alert !== "ZeaPoolFilling")
        .map((rule) => ({
          ...rule,
          labels: { ...rule.labels, team: "disks" },
          annotations: { ...rule.annotations, runbook_url: `https://example.com/r#${rule.alert.toLowerCase()}` },
        })),
    );

    const cluster = { apiVersion: "piraeus.io/v1", kind: "LinstorCluster", metadata: { name: "c" } };
    const settings = {
      namespace: "storage",
      operatorVersion: "1",
      image: "zea",
      images: loadImages({}),
    };
    const nodes = [{ metadata: { name: "a" } }];
    const { objects } = renderAll({ clusters: [cluster], configurations: [], nodes }, settings);
    const templates = [...chart.objects, ...objects].flatMap(({ spec }) => spec?.template ?? []);
    for (const { spec } of chart.objects.filter(({ kind }) => kind === "PodMonitor")) {
      const selected = templates.filter(({ metadata }) => hasLabels(spec.selector.matchLabels, metadata?.labels));
      const ports = selected[0].spec.containers.flatMap(({ ports = [] }) => ports.map(({ name }) => name));
      const [{ port, relabelings }] = spec.podMetricsEndpoints;
      if (port) expect(ports).toContain(port);
      else
        expect(relabelings.at(-1).replacement).toBe(`$1:${selected[0].spec.containers[0].livenessProbe.httpGet.port}`);
      expect([selected.length, spec.namespaceSelector.matchNames]).toEqual([1, ["storage"]]);
    }
  });

  test("takes TopoLVM's podMonitor values, and alerts only on what is installed", async () => {
    const relabelings = [{ action: "labeldrop", regex: "pod" }];
    const podMonitor = {
      enabled: true,
      namespace: "watch",
      additionalLabels: { a: "b" },
      interval: "10s",
      scrapeTimeout: "",
      relabelings,
    };
    const { objects, find } = await render({
      replicated: { enabled: false },
      local: { enabled: true, node: { prometheus: { podMonitor } } },
      monitoring: { enabled: true, podMonitors: { enabled: false } },
    });
    expect(objects.filter(({ kind }) => kind === "PodMonitor")).toMatchObject([
      {
        metadata: { name: "zea-local-node", namespace: "watch", labels: { a: "b" } },
        spec: { podMetricsEndpoints: [{ interval: "10s", relabelings: [{ targetLabel: "node" }, ...relabelings] }] },
      },
    ]);
    expect(find("PrometheusRule", "zea").spec.groups.map(({ name }) => name)).toEqual(["zea-local", "zea-protect"]);
  });

  test("refuses to disable an alert that does not exist", async () => {
    const { stderr } = await template({ monitoring: { enabled: true, rules: { disabled: ["ZeaPoolFiling"] } } });
    expect(stderr).toContain("names no alert of Zea's: ZeaPoolFiling");
  });
});
