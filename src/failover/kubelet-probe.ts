import { LEAST_UNANSWERED_MS } from "../decide/failover/liveness.ts";
import { KubeError } from "../kube/errors.ts";
import type { Named } from "../kube/model/object.ts";
import { kinds } from "../kube/resources.ts";
import { COMPONENT, LABEL } from "../render/names.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Cluster } from "./cluster.ts";

type Options = { cluster: Cluster; clock: Clock; nodeName: string; namespace: string };

/**
 * One request to a peer's kubelet, through the API server. The same request goes to this node's kubelet, which shows that
 * the API server reaches kubelets at all, and how long that takes now. Only a request that hangs is evidence: a kubelet
 * that restarts refuses at once, and one whose agent is down still answers.
 */
export class KubeletProbe {
  readonly #options: Options;
  #isOver = false;
  #ownAnsweredAt: number | undefined;

  constructor(peerNode: string, options: Options) {
    this.#options = options;
    this.#ask(peerNode).catch(() => (this.#isOver = true));
  }

  /** For how long it had gone unanswered at `time`. Undefined once it can show nothing. */
  unansweredMs(time: number): number | undefined {
    return this.#isOver ? undefined : Math.max(time - (this.#ownAnsweredAt ?? time), 0);
  }

  async #ask(peerNode: string): Promise<void> {
    const { cluster, clock, nodeName } = this.#options;
    const [theirs, own] = await Promise.all([this.#agentOn(peerNode), this.#agentOn(nodeName)]);
    await Promise.all([
      cluster.askKubelet(own).then(() => (this.#ownAnsweredAt = clock.now())),
      cluster.askKubelet(theirs).then(
        () => (this.#isOver = true),
        (error: unknown) => {
          // A late error is the API server giving up, unless it is a refusal: the kubelet's own, or one before it was asked.
          const isRefusal = error instanceof KubeError && error.status < 500;
          this.#isOver = isRefusal || (this.unansweredMs(clock.now()) ?? 0) < LEAST_UNANSWERED_MS;
        },
      ),
    ]);
  }

  async #agentOn(node: string): Promise<Named> {
    const { cluster, namespace } = this.#options;
    const labelSelector = `${LABEL.component}=${COMPONENT.haController}`;
    const pods: Named[] = [];
    await cluster.each(kinds.Pod, { namespace, labelSelector, fieldSelector: `spec.nodeName=${node}` }, (pod) =>
      pods.push(pod),
    );
    if (!pods[0]) throw new Error(`node ${node} has no agent's pod`);
    return pods[0];
  }
}
