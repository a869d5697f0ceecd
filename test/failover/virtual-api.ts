import { heartbeatOf } from "../../src/decide/failover/liveness.ts";
import { formatRecord, RECORD_ANNOTATION } from "../../src/decide/failover/marks.ts";
import { KubeError } from "../../src/kube/errors.ts";

export const EPOCH = Date.parse("2030-01-01T00:00:00Z");

/** Objects with versions and a past, in memory. api-server.test.ts holds the agent to a real server. */
export class VirtualApi {
  /** By kind and name, every version with its time. A deleted object ends with undefined. */
  history = new Map();
  listeners = [];
  /** Names of pods that a disruption budget protects. */
  budgets = new Set();
  /** What the agents have changed. */
  writes = [];
  reads = 0;
  #version = 0;

  constructor(clock) {
    this.clock = clock;
  }

  get(kind, name, at = Infinity) {
    return this.history
      .get(kind)
      ?.get(name)
      ?.findLast((entry) => entry.at <= at)?.object;
  }

  list(kind, at = Infinity) {
    return [...(this.history.get(kind)?.keys() ?? [])].flatMap((name) => this.get(kind, name, at) ?? []);
  }

  put(object) {
    const resourceVersion = String(++this.#version);
    const stored = { ...object, metadata: { uid: `uid-${resourceVersion}`, ...object.metadata, resourceVersion } };
    this.#store(object.kind, object.metadata.name, stored);
    return stored;
  }

  /** Merges each of `metadata`, `spec` and `status` one level deep. */
  patch(kind, name, parts) {
    const object = { ...this.get(kind, name) };
    for (const [key, part] of Object.entries(parts)) object[key] = { ...object[key], ...part };
    return this.put(object);
  }

  remove(kind, name) {
    this.#store(kind, name, undefined);
  }

  serverTime(offsetMs = 0) {
    return new Date(Math.floor((EPOCH + this.clock.now() + offsetMs) / 1000) * 1000).toISOString();
  }

  renewLease(name) {
    const metadata = { name, managedFields: [{ time: this.serverTime() }] };
    this.put({ kind: "Lease", metadata, spec: { leaseDurationSeconds: 40 } });
  }

  #store(kind, name, object) {
    if (!this.history.has(kind)) this.history.set(kind, new Map());
    const named = this.history.get(kind);
    named.set(name, [...(named.get(name)?.slice(-5) ?? []), { at: this.clock.now(), object }]);
    for (const listener of this.listeners) listener(kind, name);
  }

  /**
   * What the agent on node `by` talks to. Each request goes through `network(isWrite, perform)`, which may delay or
   * fail it, and gives `perform` the time as of which a read is answered.
   */
  clusterFor(by, network, onSend, askKubelet) {
    const read = (perform) => {
      this.reads++;
      return network(false, perform);
    };
    const write = (verb, object, perform) => {
      const { kind, metadata } = object;
      onSend(verb, object);
      return network(true, () => {
        const result = perform(this.get(kind, metadata.name));
        if (result) this.writes.push({ by, verb, name: metadata.name, at: this.clock.now() });
        return result;
      });
    };
    const guarded = (verb, { ref }, parts, subject = ref) =>
      write(verb, subject, (stored) => {
        if (stored?.metadata.resourceVersion !== ref.metadata.resourceVersion) throw new KubeError(409, "", "conflict");
        return this.patch("Node", ref.metadata.name, parts);
      });
    const terminate = ({ kind, metadata: { name } }, seconds) => {
      const metadata = { deletionTimestamp: this.serverTime(seconds * 1000), deletionGracePeriodSeconds: seconds };
      return !!this.patch(kind, name, { metadata });
    };
    return {
      outage: undefined,
      get: ({ kind }, { name }) => read((at) => this.get(kind, name, at)),
      each: ({ kind }, scope, visit) => read((at) => this.list(kind, at).filter(matching(scope)).forEach(visit)),
      heartbeat: (name) =>
        read((at) => {
          const serverNow = Date.parse(this.serverTime());
          return { heartbeat: heartbeatOf(this.get("Lease", name, at), serverNow), serverNow };
        }),
      askKubelet: ({ spec }) => network(false, () => {}).then(() => askKubelet(spec.nodeName)),
      mark: ({ node, taints, record }) =>
        guarded("mark", node, {
          metadata: { annotations: { [RECORD_ANNOTATION]: formatRecord(record) } },
          spec: { taints },
        }),
      setVolumesInUse: (node, volumesInUse) => {
        const released = node.volumesInUse.filter((name) => !volumesInUse.includes(name));
        return guarded("release", node, { status: { volumesInUse } }, { ...node.ref, released });
      },
      delete: (object) =>
        write("delete", object, (stored) => {
          if (stored?.metadata.uid !== object.metadata.uid) return false;
          if (stored.metadata.finalizers) return terminate(object, 0);
          this.remove(object.kind, object.metadata.name);
          return true;
        }),
      fail: (pod) =>
        write("fail", pod, (stored) => {
          if (!stored) return false;
          if (stored.metadata.resourceVersion !== pod.metadata.resourceVersion)
            throw new KubeError(409, "", "conflict");
          return !!this.patch("Pod", pod.metadata.name, { status: { phase: "Failed" } });
        }),
      evict: (pod) =>
        write("evict", pod, (stored) => {
          if (stored?.metadata.uid !== pod.metadata.uid || stored.metadata.deletionTimestamp) return false;
          if (this.budgets.has(pod.metadata.name)) throw new KubeError(429, "", "it would violate a disruption budget");
          return terminate(pod, 10);
        }),
    };
  }
}

function matching({ fieldSelector = "", labelSelector = "" }) {
  const fields = fieldSelector
    .split(",")
    .filter(Boolean)
    .map((term) => term.split(/(!?=)/));
  const [label, value] = labelSelector.split("=");
  return (object) =>
    (!label || object.metadata.labels?.[label] === value) &&
    fields.every(([path, operator, wanted]) => {
      const [part, field] = path.split(".");
      return (object[part]?.[field] === wanted) === (operator === "=");
    });
}
