// Pod db runs on node a, and is to go to b. The nodes a and b are in one zone, and c in another. Each has 64 processors.
const HOST = "kubernetes.io/hostname";
export const ZONES = { a: "x", b: "x", c: "y" };

const asks = (requests, more = {}) => ({ name: "app", image: "app", resources: { requests }, ...more });
const cpu = (amount) => ({ containers: [asks({ cpu: amount })] });
const init = (name, amount, restartPolicy = undefined) => asks({ cpu: amount }, { name, restartPolicy });
const port = (more = {}) => ({ containers: [asks({}, { ports: [{ containerPort: 1, hostPort: 80, ...more }] })] });
const rule =
  (kind) =>
  (app, topologyKey, more = {}) => ({
    affinity: {
      [kind]: {
        requiredDuringSchedulingIgnoredDuringExecution: [
          { topologyKey, labelSelector: { matchLabels: { app } }, ...more },
        ],
      },
    },
  });
const [near, apart] = [rule("podAffinity"), rule("podAntiAffinity")];
const spread = (topologyKey, more = {}) => ({
  topologySpreadConstraints: [
    {
      topologyKey,
      maxSkew: 1,
      whenUnsatisfiable: "DoNotSchedule",
      labelSelector: { matchLabels: { app: "db" } },
      ...more,
    },
  ],
});
const on = (nodeName, app, spec = {}, namespace = "default") =>
  podOf(`${app}-${nodeName}`, app, { ...spec, nodeName }, namespace);

export function podOf(name, app, spec, namespace = "default") {
  const metadata = { name, namespace, labels: { app } };
  return { apiVersion: "v1", kind: "Pod", metadata, spec: { containers: [asks({})], ...spec } };
}

/** A title, db's spec, the other pods, and a part of the refusal. */
export const FIT_CASES = [
  ["nothing in the way", {}, [on("b", "web")], undefined],
  ["a node selector", { nodeSelector: { [HOST]: "a" } }, [], "node selector or affinity"],
  ["processors to the last", cpu("500m"), [on("b", "web", cpu("63500m"), "other")], undefined],
  ["a thousandth too few", cpu("501m"), [on("b", "web", cpu("63500m"), "other")], "too little free cpu"],
  ["memory", { containers: [asks({ memory: "257Gi" })] }, [], "too little free memory"],
  ["a large init container", { ...cpu(1), initContainers: [init("i", 65)] }, [], "too little free cpu"],
  ["one that ends first", { ...cpu(40), initContainers: [init("i", 40)] }, [], undefined],
  ["a sidecar", { ...cpu(40), initContainers: [init("s", 40, "Always")] }, [], "too little free cpu"],
  ["one beside an init container", { initContainers: [init("s", 40, "Always"), init("i", 40)] }, [], "free cpu"],
  ["a host port", port(), [on("b", "web", port({ hostIP: "10.0.0.1" }), "other")], "host port 80/TCP"],
  ["another protocol", port(), [on("b", "web", port({ protocol: "UDP" }))], undefined],
  ["another address", port({ hostIP: "10.0.0.2" }), [on("b", "web", port({ hostIP: "10.0.0.1" }))], undefined],
  ["anti-affinity to itself alone", apart("db", "zone"), [on("c", "db")], undefined],
  ["anti-affinity", apart("web", "zone"), [on("a", "web")], "keep away from pod web-a"],
  ["a namesake in another namespace", apart("web", HOST), [on("b", "web", {}, "other")], undefined],
  [
    "anti-affinity in all namespaces",
    apart("web", HOST, { namespaceSelector: {} }),
    [on("b", "web", {}, "other")],
    "keep away from another pod",
  ],
  ["another pod's anti-affinity", {}, [on("b", "web", apart("db", HOST))], "keep away from pod web-b"],
  ["affinity to a pod that stays", near("web", HOST), [on("a", "web")], "pod affinity"],
  ["affinity within the zone", near("web", "zone"), [on("a", "web")], undefined],
  ["affinity to itself alone", near("db", HOST), [], undefined],
  ["affinity to its own kind", near("db", HOST), [on("a", "db")], "pod affinity"],
  ["a spread that it keeps", spread("zone"), [], undefined],
  ["a spread that it breaks", spread(HOST), [on("b", "db"), on("c", "db")], "spread of pod db"],
  ["a wider one", spread(HOST, { maxSkew: 2 }), [on("b", "db")], undefined],
  ["a wish for one", spread(HOST, { whenUnsatisfiable: "ScheduleAnyway" }), [on("b", "db")], undefined],
  ["too few domains", spread("zone", { minDomains: 3 }), [on("a", "db"), on("c", "db")], "spread of pod db"],
  ["a spread over the chosen nodes", { ...spread("zone"), nodeSelector: { zone: "x" } }, [on("a", "db")], undefined],
  ["a spread over a label that b lacks", spread("rack"), [], "spread of pod db"],
];
