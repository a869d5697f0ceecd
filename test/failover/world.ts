import { setMaxListeners } from "node:events";
import { nodeFacts } from "../../src/decide/failover/objects.ts";
import { DrbdMonitor } from "../../src/drbd/monitor.ts";
import { Agent } from "../../src/failover/agent.ts";
import { restartLease, restartLeaseName } from "../../src/render/restart-lease.ts";
import { createLogger } from "../../src/runtime/log.ts";
import { Dump } from "../../src/sandbox/volumes/dump.ts";
import { Replication } from "../../src/sandbox/volumes/replication.ts";
import { boundVolume, inUse, ownedPod } from "./objects.ts";
import { VirtualApi } from "./virtual-api.ts";
import { virtualClock } from "./virtual-clock.ts";

const log = createLogger("silent");
const DEFAULTS = { failOverMs: 5_000, reconcileMs: 10_000, unsafePods: false, taints: true, podSelector: [] };

/** Real agents and monitors on virtual time, with Kubernetes and `drbdsetup` simulated in memory. */
export function createWorld(names: string[], { policy = {}, detectionMs = () => 2_000, dryRun = false } = {}) {
  const clock = virtualClock();
  const api = new VirtualApi(clock);
  const nodes = new Map(names.map((name) => [name, { dump: new Dump(), kubelet: true, readers: new Set() }]));
  const print = (name, lines) => {
    for (const line of lines) {
      nodes.get(name).dump.add(line);
      for (const reader of nodes.get(name).readers) reader(line);
    }
  };
  const drbd = new Replication({ clock, detectionMs, print });

  const world = {
    clock,
    api,
    drbd,
    nodes,
    print,
    notices: [],
    commands: [],
    failOvers: [],
    show: (name) => drbd.show(name),
    network: async (_node, _isWrite, perform) => perform(Infinity),
    /** A kubelet that has stopped refuses, and a node without power says nothing. */
    askKubelet(name) {
      const { kubelet, off } = nodes.get(name);
      return kubelet ? Promise.resolve() : off ? new Promise(() => {}) : Promise.reject(new Error("refused"));
    },
    /** Without these pods, no kubelet is asked. */
    addAgentPods() {
      const labels = { "app.kubernetes.io/component": "ha-controller" };
      for (const name of names) api.put(ownedPod(`agent-${name}`, name, [], { metadata: { labels } }));
    },
    /** Called when an agent sends a step. */
    onSend: (_by, _verb, _object) => {},

    run: clock.run,

    startAgent(name) {
      const node = nodes.get(name);
      node.stop?.abort();
      const stop = new AbortController();
      setMaxListeners(0, stop.signal);
      const drbdsetup = async ({ args, onLine, signal }) => {
        signal.throwIfAborted();
        world.commands.push({ by: name, command: args.join(" "), at: clock.now() });
        if (args[0] === "show") return onLine(world.show(name));
        if (args[0] === "secondary") {
          world.onSend(name, "demote", { metadata: { name: args[2] } });
          api.writes.push({ by: name, verb: "demote", name: args[2], at: clock.now() });
          return drbd.forceSecondary(args[2], name);
        }
        node.dump.lines().forEach(onLine);
        if (args[1] === "--now") return;
        node.readers.add(onLine);
        await new Promise((resolve) => signal.addEventListener("abort", resolve));
        node.readers.delete(onLine);
      };
      const onChange = () => agent.drbdChanged();
      const monitor = new DrbdMonitor({ drbdsetup, clock, log, onChange, probeMs: 31_000, timeoutMs: 10_000 });
      const network = async (isWrite, perform) => {
        stop.signal.throwIfAborted();
        return world.network(name, isWrite, perform);
      };
      const onSend = (verb, object) => stop.signal.aborted || world.onSend(name, verb, object);
      const seen = new Set();
      const observer = {
        notice(notice) {
          const key = [notice.about.metadata.uid, notice.reason, notice.once ?? notice.message].join();
          if (seen.has(key) || (notice.once && world.notices.some((other) => other.key === key))) return;
          seen.add(key);
          world.notices.push({ ...notice, key, name: notice.about.metadata.name, by: name });
        },
        step() {},
        failedOver: (how, ms) => world.failOvers.push({ how, ms }),
      };
      const agent = new Agent({
        ...{
          clock,
          log,
          observer,
          dryRun,
          nodeName: name,
          namespace: "zea",
          drbd: monitor,
          policy: { ...DEFAULTS, ...policy },
        },
        cluster: api.clusterFor(name, network, onSend, (node) => world.askKubelet(node)),
        satelliteSelector: "app.kubernetes.io/component=linstor-satellite",
      });
      Object.assign(node, { stop, agent });
      // Started from a timer, so that it happens within `run`.
      clock.after(0, () => {
        void agent.run(stop.signal);
        void monitor.run(stop.signal);
        tell("Node", name);
        tell("Pod");
      });
    },
    stopAgent(name) {
      nodes.get(name).stop?.abort();
      nodes.get(name).agent = undefined;
    },
    powerOff(name) {
      world.stopAgent(name);
      Object.assign(nodes.get(name), { kubelet: false, off: true, dump: new Dump() });
      drbd.setRunning(name, false);
    },
    startKubelet(name) {
      Object.assign(nodes.get(name), { kubelet: true, off: false });
      api.renewLease(name);
    },
    powerOn(name) {
      world.startKubelet(name);
      drbd.setRunning(name, true);
      world.startAgent(name);
    },
    isolate(name, up = false) {
      for (const other of names) drbd.setLink(name, other, up);
    },
    /** As the operator does before it deletes the node's satellite pod. */
    announceRestart(name, agoMs = 0) {
      const lease = restartLease(name, "zea", { metadata: {} });
      return api.put({ ...lease, metadata: { ...lease.metadata, creationTimestamp: api.serverTime(-agoMs) } });
    },
    withdrawRestart: (name) => api.remove("Lease", restartLeaseName(name)),

    /** A volume on the first three nodes. */
    addVolume(name, { resource = name, replicas = {}, ...options } = {}) {
      for (const object of boundVolume(name, { handle: resource, ...options })) api.put(object);
      if (drbd.nodesOf(resource).length > 0) return;
      drbd.add(resource, { disks: names.slice(0, 2), diskless: names.slice(2, 3), ...replicas });
    },
    /** A pod whose LINSTOR volumes are in use, and open unless `open` is false. */
    addPod(name, node, claims, { open = true, readOnly = false, uses = claims, ...options } = {}) {
      const pod = ownedPod(name, node, claims, options);
      for (const volume of pod.spec.volumes) if (readOnly) volume.persistentVolumeClaim.readOnly = true;
      const handles = uses.map((volume) => api.get("PersistentVolume", volume).spec.csi.volumeHandle);
      api.patch("Node", node, {
        status: { volumesInUse: [...new Set([...world.inUse(node), ...handles.map(inUse)])] },
      });
      for (const handle of open ? handles : []) drbd.open(handle.split("/")[0], node, readOnly);
      return api.put(pod);
    },
    inUse: (name) => api.get("Node", name).status.volumesInUse ?? [],
    taints: (name) => api.get("Node", name).spec.taints.map(({ key }) => key),
    /** Such as `delete db`, in order. */
    done: (verbs = /./) => api.writes.filter(({ verb }) => verbs.test(verb)).map(({ verb, name }) => `${verb} ${name}`),
    said: (name) => world.notices.filter((notice) => notice.name === name).map(({ action }) => action),
  };

  function tell(kind, name = "") {
    if (kind === "Node" && api.get(kind, name)) nodes.get(name)?.agent?.ownNodeChanged(nodeFacts(api.get(kind, name)));
    if (kind !== "Pod") return;
    const waiting = api.list("Pod").flatMap(({ spec, status }) => (status.phase === "Pending" ? spec.nodeName : []));
    for (const [each, { agent }] of nodes) agent?.podsWaiting(waiting.includes(each));
  }
  api.listeners.push(tell);
  for (const name of names) {
    api.put({ apiVersion: "v1", kind: "Node", metadata: { name }, spec: { taints: [] }, status: {} });
    const renew = () => {
      if (nodes.get(name).kubelet) api.renewLease(name);
      clock.after(10_000, renew);
    };
    renew();
  }
  return world;
}
