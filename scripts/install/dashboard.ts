// The Grafana dashboard. Trouble comes first, and no panel draws more than ten nodes or volumes.
import { WARNING_DAYS } from "../../src/decide/pools/trend.ts";

type Query = [expr: string, legend?: string];
type Panel = { type: string; title: string; width: number; queries: Query[]; defaults: object; options?: object };

const datasource = { type: "prometheus", uid: "$datasource" };
const RATE = "[$__rate_interval]";

function steps(first: string, ...rest: [color: string, from: number][]): object {
  const higher = rest.map(([color, value]) => ({ color, value }));
  return { mode: "absolute", steps: [{ color: first, value: null }, ...higher] };
}

function stat(title: string, expr: string, defaults: object): Panel {
  const options = { colorMode: "background", graphMode: "none", reduceOptions: { calcs: ["lastNotNull"] } };
  return { type: "stat", title, width: 4, queries: [[expr]], defaults, options };
}

/** With no series at all it shows "No data", which must not look like none wrong. */
const trouble = (title: string, expr: string, color = "red"): Panel =>
  stat(title, expr, { decimals: 0, thresholds: steps("text", ["green", 0], [color, 1]) });

const yesOrNo = (title: string, expr: string): Panel =>
  stat(title, expr, {
    thresholds: steps("text", ["red", 0], ["green", 1]),
    mappings: [{ type: "value", options: { 0: { text: "No" }, 1: { text: "Yes" } } }],
  });

function fullest(title: string, expr: string, legend: string, width = 8): Panel {
  const defaults = { unit: "percentunit", min: 0, max: 1, thresholds: steps("green", ["orange", 0.8], ["red", 0.9]) };
  const options = { orientation: "horizontal", displayMode: "basic", reduceOptions: { calcs: ["lastNotNull"] } };
  return { type: "bargauge", title, width, queries: [[`sort_desc(topk(10, ${expr}))`, legend]], defaults, options };
}

function graph(title: string, unit: string, ...queries: Query[]): Panel {
  return { type: "timeseries", title, width: 8, queries, defaults: { unit, min: 0 } };
}

const total = (title: string, metric: string): Panel =>
  stat(title, `sum(${metric})`, { unit: "bytes", thresholds: steps("blue") });

const POOL = "{{node}} {{storage_pool}}";
const CLASS = "{{node}} {{device_class}}";
const busiest = (metric: string): Query => [`topk(10, max by (name) (rate(${metric}${RATE})))`, "{{name}}"];

const ROWS: Record<string, Panel[]> = {
  "Replicated volumes": [
    yesOrNo("Cluster ready", "max(zea_cluster_ready)"),
    yesOrNo("LINSTOR answers", "max(zea_linstor_up)"),
    trouble("Satellites offline", 'sum(linstor_node_state{nodetype!="CONTROLLER"} != bool 2)'),
    trouble("Volumes without quorum", "sum(max by (name) (drbd_device_quorum) == bool 0)"),
    trouble(
      "Volumes degraded",
      `sum(max by (name) (${[
        'drbd_connection_state{drbd_connection_state!="Connected"}',
        'drbd_device_state{drbd_device_state!~"UpToDate|Diskless"}',
        "drbd_device_unintentionaldiskless",
      ].join(" or ")}))`,
      "orange",
    ),
    stat("First certificate expires in", "min(zea_certificate_expiry_timestamp_seconds) - time()", {
      unit: "s",
      thresholds: steps("red", ["green", 7 * 86_400]),
    }),
    fullest(
      "Fullest pools",
      "1 - linstor_storage_pool_capacity_free_bytes / (linstor_storage_pool_capacity_total_bytes > 0) >= 0",
      POOL,
    ),
    graph("Out of sync", "bytes", ["topk(10, max by (name) (drbd_peerdevice_outofsync_bytes) > 0)", "{{name}}"]),
    graph("Rollout", "none", ["max by (phase) (zea_rollout_phase) > 0", "{{phase}}"]),
    graph("Written to disk", "Bps", busiest("drbd_device_written_bytes_total")),
    graph("Read from disk", "Bps", busiest("drbd_device_read_bytes_total")),
    graph(
      "Fail-over",
      "none",
      [`sum by (step, result) (increase(zea_failover_decisions_total${RATE}))`, "{{step}}: {{result}}"],
      ["sum(zea_failover_resources_without_quorum)", "replicas without quorum"],
    ),
  ],
  "Local volumes": [
    yesOrNo("Controller working", "max(zea_local_controller_leader)"),
    trouble(
      "Nodes not ready",
      'sum(zea_local_node_ready == bool 0 or on (instance) up{job="zea-local-node"} == bool 0)',
    ),
    trouble("Unhealthy volumes", "sum(zea_local_unhealthy_volumes)"),
    trouble("Orphans", "sum(zea_local_orphaned_volumes)", "orange"),
    stat("Held by orphans", "sum(zea_local_orphaned_bytes)", { unit: "bytes", thresholds: steps("blue") }),
    stat("Volumes and snapshots", "sum(zea_local_volumes)", { thresholds: steps("blue") }),
    fullest(
      "Fullest thick and file classes",
      "1 - topolvm_volumegroup_available_bytes / (topolvm_volumegroup_size_bytes > 0) unless topolvm_thinpool_size_bytes",
      CLASS,
    ),
    fullest("Fullest thin pools: data", "topolvm_thinpool_data_percent / 100", CLASS),
    fullest("Fullest thin pools: metadata", "topolvm_thinpool_metadata_percent / 100", CLASS),
  ],
  Capacity: [
    total("Size of all pools", "zea_pool_size_bytes"),
    total("Really used", "zea_pool_used_bytes"),
    total("Promised", "zea_pool_promised_bytes"),
    total("Held by snapshots", "zea_pool_snapshot_bytes"),
    stat("First pool is full in", "min(zea_pool_full_in_seconds < Inf)", {
      unit: "s",
      noValue: "None foreseen",
      thresholds: steps("text", ["red", 0], ["green", WARNING_DAYS * 86_400]),
    }),
    trouble("Without a place if the largest node is lost", "sum(zea_node_loss_unplaced_replicas)", "orange"),
    graph("Most overcommitted pools", "percentunit", [
      "topk(10, zea_pool_promised_bytes / zea_pool_size_bytes)",
      "{{node}} {{pool}}",
    ]),
    graph("Largest namespaces, all copies", "bytes", [
      "topk(10, sum by (claim_namespace) (zea_namespace_footprint_bytes))",
      "{{claim_namespace}}",
    ]),
    graph("Largest claims, one copy", "bytes", ["topk(10, zea_claim_used_bytes)", "{{claim_namespace}}/{{claim}}"]),
  ],
  "Zea's programs": [
    graph("Reconciles", "ops", [`sum by (result) (rate(zea_reconciles_total${RATE}))`, "{{result}}"]),
    graph("Local operations", "ops", [
      `sum by (operation, result) (rate(zea_local_controller_operation_duration_seconds_count${RATE}))`,
      "{{operation}}: {{result}}",
    ]),
    graph(
      "Requests",
      "reqps",
      [`sum by (code) (rate(zea_kubernetes_requests_total${RATE}))`, "Kubernetes {{code}}"],
      [`sum by (code) (rate(zea_linstor_requests_total${RATE}))`, "LINSTOR {{code}}"],
    ),
  ],
};

export function dashboard(): object {
  const panels: object[] = [];
  let [x, y] = [0, 0];
  const place = (panel: object, w: number, h: number): void => {
    panels.push({ id: panels.length + 1, gridPos: { x, y, w, h }, ...panel });
    [x, y] = x + w < 24 ? [x + w, y] : [0, y + h];
  };
  for (const [title, row] of Object.entries(ROWS)) {
    place({ type: "row", title, collapsed: false, panels: [] }, 24, 1);
    for (const { width, queries, defaults, ...panel } of row) {
      const instant = panel.type !== "timeseries";
      const targets = queries.map(([expr, legendFormat], index) => {
        return { refId: "ABC"[index], datasource, expr, legendFormat, instant, range: !instant };
      });
      const height = panel.type === "stat" ? 4 : 8;
      place({ ...panel, datasource, targets, fieldConfig: { defaults, overrides: [] } }, width, height);
    }
  }
  return {
    uid: "zea",
    title: "Zea",
    tags: ["storage"],
    schemaVersion: 39,
    refresh: "1m",
    time: { from: "now-6h", to: "now" },
    templating: { list: [{ name: "datasource", label: "Data source", type: "datasource", query: "prometheus" }] },
    panels,
  };
}
