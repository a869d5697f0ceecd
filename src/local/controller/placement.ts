import type { LogicalVolume } from "../../api/logical-volume.ts";
import { classIn, deviceClassOf } from "../../api/storage-report.ts";
import { Status } from "../../csi/status.ts";
import { matchesRequirements } from "../../kube/model/labels.ts";
import { untoleratedTaints } from "../../kube/model/scheduling.ts";
import type { TopologySelectorTerm } from "../../kube/model/types.generated.ts";
import { StorageError } from "../errors.ts";
import type { VolumeRequest, Volumes } from "./volumes.ts";

export type Need = { deviceClass: string; sizeBytes: number };

const REFUSALS_SHOWN = 3;

/** Chooses nodes, for claims and for CSI calls alike. */
export class Placement {
  readonly #volumes: Volumes;
  /** Requests in flight. Without counting them, a burst of requests would all choose the same node. */
  readonly #underWay = new Set<VolumeRequest>();

  constructor(volumes: Volumes) {
    this.#volumes = volumes;
  }

  /** The nodes with local storage, the best first: those that take pods, and of them the emptiest. */
  ranked(deviceClass: string): string[] {
    const volumes = this.#volumes;
    const unrecorded = [...this.#underWay].filter(({ name }) => !volumes.objects.get(name));
    return volumes.nodes
      .list()
      .filter(({ metadata }) => volumes.capacity.report(metadata.name))
      .map((node) => {
        const { name } = node.metadata;
        const promised = unrecorded.reduce((sum, request) => sum + (request.node === name ? request.sizeBytes : 0), 0);
        const shunned = Boolean(node.spec?.unschedulable) || untoleratedTaints(node, []).length > 0;
        return { name, shunned, free: volumes.capacity.freeBytes(name, deviceClass) - promised };
      })
      .sort((a, b) => Number(a.shunned) - Number(b.shunned) || b.free - a.free)
      .map(({ name }) => name);
  }

  /** Whether a StorageClass's `allowedTopologies` admit the node. */
  allows(terms: TopologySelectorTerm[] | undefined, node: string): boolean {
    const { nodes, options } = this.#volumes;
    const labels = { ...nodes.get(node)?.metadata.labels, [options.names.topology]: node };
    const admits = ({ matchLabelExpressions: wanted = [] }: TopologySelectorTerm): boolean =>
      wanted.length > 0 &&
      matchesRequirements(
        wanted.map((entry) => ({ ...entry, operator: "In" })),
        labels,
      );
    return !terms?.length || terms.some(admits);
  }

  /** Throws `resourceExhausted`, with the nodes' reasons, if none has room. */
  firstWithRoom(nodes: string[], { deviceClass, sizeBytes }: Need): string {
    const refusals: string[] = [];
    for (const node of nodes) {
      const refusal = this.#volumes.capacity.refusal(node, deviceClass, sizeBytes);
      if (!refusal) return node;
      refusals.push(refusal);
    }
    const more = refusals.length > REFUSALS_SHOWN ? `; and ${refusals.length - REFUSALS_SHOWN} more nodes` : "";
    throw new StorageError(
      Status.resourceExhausted,
      refusals.slice(0, REFUSALS_SHOWN).join("; ") + more ||
        "no allowed node has local storage; check allowedTopologies, and where zea local-node runs",
    );
  }

  /** Why the node cannot take all of these at once, beside the requests in flight. */
  refusalOfAll(node: string, needs: Need[]): string | undefined {
    const { capacity, objects } = this.#volumes;
    const classOf = ({ deviceClass }: Need): string => classIn(capacity.report(node), deviceClass)?.name ?? deviceClass;
    const all = [...needs, ...[...this.#underWay].filter((one) => one.node === node && !objects.get(one.name))];
    for (const name of new Set(needs.map(classOf))) {
      const bytes = all.reduce((sum, need) => sum + (classOf(need) === name ? need.sizeBytes : 0), 0);
      const refusal = capacity.refusal(node, name, bytes);
      if (refusal) return refusal;
    }
    return undefined;
  }

  /** A copy is made in its source's device class. The empty name equals that of the node's default class. */
  checkCopy(source: LogicalVolume, deviceClass: string): void {
    const report = this.#volumes.capacity.report(source.spec.nodeName);
    const [from, to] = [deviceClassOf(source), deviceClass].map((name) => classIn(report, name)?.name ?? name);
    // Without a report the node is refused anyway, and for the right reason.
    if (!report || from === to) return;
    const message = `the source is in device class "${from}", and cannot be copied to "${to}"; use the source's StorageClass`;
    throw new StorageError(Status.invalidArgument, message);
  }

  async counting<T>(request: VolumeRequest, work: () => Promise<T>): Promise<T> {
    this.#underWay.add(request);
    try {
      return await work();
    } finally {
      this.#underWay.delete(request);
    }
  }
}
