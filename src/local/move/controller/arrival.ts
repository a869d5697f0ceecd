/** After the switch, waits for the scheduler to put the pods on the new node. Both volumes are fenced meanwhile. */
import { homeOf } from "../../../api/local-names.ts";
import { claimsOf } from "../../../decide/pods.ts";
import { Informer } from "../../../kube/informer.ts";
import { conditionOf } from "../../../kube/model/conditions.ts";
import type { Pod } from "../../../kube/model/types.generated.ts";
import type { Next } from "../../../kube/queue.ts";
import { kinds, type Stored } from "../../../kube/resources.ts";
import { handleOf } from "../../controller/lookup.ts";
import { isDeleting } from "../../controller/objects.ts";
import { type Arrival, arrivalStep, EVICT_FOR_MS, isUnderWay } from "./arrival-plan.ts";
import { claimOf, say } from "./claim.ts";
import { isAskedFor, type Moves, nodeProblem } from "./moves.ts";
import { evictStranded } from "./pods.ts";
import { LATER, type Move, updateRecord } from "./record.ts";
import { readUsers, type Users, whyPodsCannotRunOn } from "./users.ts";

type Wait = { since: number; watch: AbortController };
type Home = Pick<Arrival, "homeProblem" | "homeRefusal">;

export class Arrivals {
  readonly #moves: Moves;
  readonly #wake: (name: string) => void;
  /** By the name of the PersistentVolume. */
  readonly #waits = new Map<string, Wait>();

  constructor(moves: Moves, wake: (name: string) => void, signal: AbortSignal) {
    this.#moves = moves;
    this.#wake = wake;
    signal.addEventListener("abort", () => {
      for (const name of this.#waits.keys()) this.forget(name);
    });
  }

  forget(name: string): void {
    this.#waits.get(name)?.watch.abort();
    this.#waits.delete(name);
  }

  /** The step of the phase `Scheduling`. */
  async follow(move: Move, signal: AbortSignal): Promise<Next> {
    const { context, turns } = this.#moves;
    const { claim, from } = move.record;
    signal.throwIfAborted();
    const wait = this.#waitOf(move);
    const users = await readUsers(context.client, claim, signal);
    const waitedMs = (): number => context.clock.now() - wait.since;
    // Only a pod that has had its time can go back, so the others spare these requests.
    const home = waitedMs() < EVICT_FOR_MS ? undefined : await this.#lookAtHome(move, users, signal);

    // One at a time, so that the volumes of a pod all stay or all go back.
    const next = await turns.run([`arrive/${claim.namespace}`], async () => {
      const companions = this.#moves.companionsOf(move, users.pods).map(({ record }) => record);
      if (companions.some(isUnderWay)) wait.since = context.clock.now();
      // The turn may have been long in coming, and no pod goes back to a node that has not been looked at.
      const step = arrivalStep({ ...this.#factsOf(move, users), ...home, companions, waitedMs: home ? waitedMs() : 0 });
      if (step.act === "open") return updateRecord(context, move, { phase: "Proving" }, signal);
      if (step.act === "goBack") return updateRecord(context, move, { phase: "Returning", returned: step.why }, signal);
      await say(context, claim, step.why, signal);
      return undefined;
    });
    if (!next && waitedMs() < EVICT_FOR_MS) await evictStranded(context, claim.name, users.pods, from, signal);
    return next ?? LATER;
  }

  #waitOf({ copy, record: { claim } }: Move): Wait {
    const { client, clock, log } = this.#moves.context;
    const { name } = copy.spec;
    const known = this.#waits.get(name);
    if (known) return known;
    const wait = { since: clock.now(), watch: new AbortController() };
    this.#waits.set(name, wait);
    const trim = ({ metadata, spec }: Stored<Pod>): Stored<Pod> => {
      const { name, namespace, uid, resourceVersion } = metadata;
      const volumes = spec?.volumes?.filter((volume) => volume.persistentVolumeClaim);
      return { metadata: { name, namespace, uid, resourceVersion }, spec: { volumes } } as Stored<Pod>;
    };
    const pods = new Informer(client, kinds.Pod, { log, namespace: claim.namespace, trim });
    pods.onChange((now, before) => {
      const pod = now ?? before;
      if (pod && claimsOf(pod).includes(claim.name)) this.#wake(name);
    });
    void pods.run(wait.watch.signal);
    return wait;
  }

  #factsOf(move: Move, users: Users): Omit<Arrival, "companions" | keyof Home | "waitedMs"> {
    const { context } = this.#moves;
    const { copy, record } = move;
    const [claim, pv] = [claimOf(context, record.claim), context.pvs.get(copy.spec.name)];
    const isIntact = claim && !isDeleting(claim) && pv && !isDeleting(pv) && handleOf(pv) === copy.metadata.uid;
    return {
      from: record.from,
      to: copy.spec.nodeName,
      isWanted: isAskedFor(context, move),
      canGoBack: Boolean(isIntact && context.volumes.nodes.get(record.from)),
      pods: users.pods
        .filter((pod) => !isDeleting(pod))
        .map((pod) => {
          const { reason, message } = conditionOf(pod, "PodScheduled", "False") ?? {};
          const refusal = reason === "Unschedulable" ? (message ?? reason) : undefined;
          return { name: pod.metadata.name, node: pod.spec?.nodeName, refusal };
        }),
    };
  }

  async #lookAtHome(move: Move, users: Users, signal: AbortSignal): Promise<Home> {
    const { context } = this.#moves;
    const { from } = move.record;
    const gone = users.otherVolumes.find((pv) => (homeOf(pv) ?? from) !== from && !this.#moves.get(pv.metadata.name));
    if (gone) return { homeProblem: `its pod's claim ${gone.spec?.claimRef?.name} is on node ${homeOf(gone)}` };
    const together = [move, ...this.#moves.companionsOf(move, users.pods)];
    const homeProblem =
      nodeProblem(context, from) ?? together.map(({ source }) => source?.status?.message).find(Boolean);
    if (homeProblem) return { homeProblem };
    return { homeRefusal: await whyPodsCannotRunOn(context.volumes, users, from, signal) };
  }
}
