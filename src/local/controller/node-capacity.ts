/** How much room each node has, and why it refuses a volume. */

import type { LocalNames } from "../../api/local-names.ts";
import type { LogicalVolume } from "../../api/logical-volume.ts";
import { classIn, freeBytesIn, reportOf, type StorageReport } from "../../api/storage-report.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { isTrue } from "../../kube/model/conditions.ts";
import type { Node, Pod } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { LABEL, LOCAL_NODE_ACCOUNT } from "../../render/names.ts";
import type { Logger } from "../../runtime/log.ts";
import { quantityOf } from "../protocol.ts";

type Options = { client: KubeClient; names: LocalNames; log: Logger };

export class NodeCapacity {
  /** The zea-local-node pods. The ready ones are indexed by UID. */
  readonly pods: Informer<Pod>;
  readonly #nodes: Informer<Node>;
  readonly #volumes: Informer<LogicalVolume>;
  readonly #names: LocalNames;
  readonly #reports = new WeakMap<Node, StorageReport | undefined>();

  /** `volumes` are indexed by node. */
  constructor(nodes: Informer<Node>, volumes: Informer<LogicalVolume>, { client, names, log }: Options) {
    this.#nodes = nodes;
    this.#volumes = volumes;
    this.#names = names;
    this.pods = new Informer(client, kinds.Pod, {
      log,
      labelSelector: `${LABEL.component}=${LOCAL_NODE_ACCOUNT}`,
      trim: trimPod,
      index: (pod) => (isTrue(pod, "Ready") ? pod.metadata.uid : undefined),
    });
  }

  /**
   * The node's storage report. A killed process or a dead node leaves a stale one, so the pod's readiness is checked
   * too.
   */
  report(nodeName: string): StorageReport | undefined {
    const node = this.#nodes.get(nodeName);
    if (node && !this.#reports.has(node)) this.#reports.set(node, reportOf(node, this.#names));
    const report = node && this.#reports.get(node);
    if (!report?.podUid || report.problem || this.pods.indexed(report.podUid).length > 0) return report;
    return { ...report, problem: "its zea-local-node pod is not ready" };
  }

  /** Requests in flight are counted. Zero for an unknown node or class. */
  freeBytes(node: string, deviceClass: string): number {
    return freeBytesIn(this.report(node), deviceClass, this.#volumes.indexed(node));
  }

  /** Why a node cannot provide this many more bytes, if it cannot. The node checks again when it creates the volume. */
  refusal(node: string, deviceClass: string, bytes: number): string | undefined {
    if (!this.#nodes.get(node)) return `node ${node} does not exist`;
    const report = this.report(node);
    if (!report) return `node ${node} has reported no local storage; check that zea local-node runs on it`;
    if (report.problem) return `node ${node}: ${report.problem}`;
    const found = classIn(report, deviceClass);
    if (!found) {
      const missing = deviceClass ? `device class "${deviceClass}"` : "default device class";
      const present = report.classes.map(({ name }) => name).join(", ");
      return `node ${node} has no ${missing}; set ${this.#names.deviceClass} to one of: ${present}`;
    }
    if (found.problem) return `node ${node}, device class ${found.name}: ${found.problem}`;
    const free = this.freeBytes(node, deviceClass);
    if (free >= bytes) return undefined;
    return `not enough space on node ${node}: device class ${found.name} has ${quantityOf(free)} free, and ${quantityOf(bytes)} is needed`;
  }
}

function trimPod({ apiVersion, kind, metadata, spec, status }: Stored<Pod>): Stored<Pod> {
  const { name, namespace, uid, resourceVersion } = metadata;
  return {
    apiVersion,
    kind,
    metadata: { name, namespace, uid, resourceVersion },
    spec: { nodeName: spec?.nodeName, containers: [] },
    status: { conditions: status?.conditions?.filter(({ type }) => type === "Ready") },
  };
}
