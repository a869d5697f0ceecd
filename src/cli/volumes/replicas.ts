/** `zea volumes scale`, `move` and `rebalance`. They only set annotations: all that changes in LINSTOR is the operator's doing. */
import { type Command, InvalidArgumentError, Option } from "commander";
import { MOVE_FROM, MOVE_TO } from "../../api/local-move.ts";
import { homeOf } from "../../api/local-names.ts";
import { REBALANCE, REPLICAS } from "../../api/repair.ts";
import { CLUSTERS } from "../../cluster/kinds.ts";
import { readPlacedVolumes } from "../../cluster/linstor/placed-volumes.ts";
import { kindOf } from "../../cluster/volumes.ts";
import { planRepairs } from "../../decide/repair/plan.ts";
import type { PlacedVolume } from "../../decide/repair/volumes.ts";
import { kinds } from "../../kube/resources.ts";
import { counted } from "../../runtime/model/words.ts";
import { confirm, type Ending, EXIT, follow } from "../node/dialogue.ts";
import { CLAIM, defineOperation, lower, type Run as Operation, volumeNamed } from "./command.ts";
import { type MoveFlags, moveLocalVolume } from "./local-move.ts";
import { findVolume, readFacts, showPlans, watchCopies } from "./replica-plans.ts";

type Run = Operation<MoveFlags & { replicas?: number; reset?: boolean; onlyAdd?: boolean }>;
type Annotations = Record<string, string | null>;

const disksOf = ({ replicas }: PlacedVolume): string[] =>
  replicas.flatMap(({ diskful, node }) => (diskful ? node : []));

function count(text: string): number {
  if (/^[1-9]\d?$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Write a whole number, 1 or more.");
}

export function defineReplicaCommands(volumes: Command): void {
  const define = (name: string, description: string, work: (run: Run, claim: string) => Promise<Ending>): Command =>
    defineOperation(volumes, name, description, work);
  define("scale", "Change how many replicas one volume has.", scale)
    .argument(...CLAIM)
    .option("--replicas <count>", "how many", count)
    .addOption(new Option("--reset", "go back to the count of its class").conflicts("replicas"))
    .addOption(new Option("--only-add", "change nothing, and exit with 2, if a replica would go").conflicts("reset"));
  define("move", "Move a replica, or a local volume, to another node while it is in use.", move)
    .argument(...CLAIM)
    .option("--from <node>", "the node that it leaves; a local volume needs none", lower)
    .option("--to <node>", "the node that it goes to (default: the one with the emptiest pool)", lower)
    .addOption(new Option("--cancel", "call a move off").conflicts(["from", "to"]));
  define("rebalance", "Even out the pools, as after adding a node.", rebalance).option(
    "--cancel",
    "call off the moves that have not ended",
  );
}

function scale(run: Run, claim: string): Promise<Ending> {
  const { replicas, reset } = run.flags;
  if (!replicas && !reset) throw new Error("give --replicas COUNT, or --reset");
  if (replicas === 1) run.progress.say("With one replica, the volume is lost if its disk or node is.");
  return change(
    run,
    claim,
    { [REPLICAS]: replicas ? String(replicas) : null },
    ({ record }) => record.count === replicas,
  );
}

async function move(run: Run, claim: string): Promise<Ending> {
  const all = await run.connection.client.list(kinds.PersistentVolume);
  const ours = all.filter(({ spec }) => kindOf(spec?.csi?.driver));
  const pv = ours.some(homeOf) ? volumeNamed(ours, claim, "volume") : undefined;
  if (pv && homeOf(pv)) return moveLocalVolume(run, all, pv);
  const { from = null, to = null, cancel } = run.flags;
  if (!from && !cancel) throw new Error(`${claim} is no local volume; to move one of its replicas, give --from NODE`);
  return change(run, claim, { [MOVE_FROM]: from, [MOVE_TO]: to }, (volume) => !disksOf(volume).includes(from ?? ""));
}

/** Shows the plan for the claim with `annotations`, sets them, and waits until the operator is done and `isDone` holds. */
async function change(
  run: Run,
  name: string,
  annotations: Annotations,
  isDone: (volume: PlacedVolume) => boolean,
): Promise<Ending> {
  const { connection, progress, report, flags } = run;
  const { facts } = await readFacts(connection, flags);
  const { resource, owner, claim, volume } = findVolume(facts, name);
  const before = claim.metadata.annotations ?? {};
  const isAsked = Object.entries(annotations).every(([key, value]) => (before[key] ?? null) === value);
  const { from, to, onlyAdd, replicas = 0 } = flags;
  const present = disksOf(volume);
  if (onlyAdd && replicas < present.length) {
    const loss = `${replicas} would drop ${counted(present.length - replicas, "replica")}`;
    return {
      code: EXIT.unconfirmed,
      message: `${name} has replicas on ${present.join(", ")}, so ${loss}. Nothing was changed.`,
    };
  }
  if (from && !isAsked && !disksOf(volume).includes(from))
    throw new Error(`${name} has no replica on ${from}; it has them on ${disksOf(volume).join(", ")}`);
  if (to && !isAsked && disksOf(volume).includes(to)) throw new Error(`${name} has a replica on ${to} already`);
  if (to && !facts.hosts.has(to)) throw new Error(`there is no storage node ${to}; see \`zea status\``);

  const after = Object.entries({ ...before, ...annotations }).filter(
    (entry): entry is [string, string] => entry[1] !== null,
  );
  const asking = {
    ...owner,
    claim: { ...claim, metadata: { ...claim.metadata, annotations: Object.fromEntries(after) } },
  };
  const plans = planRepairs({ ...facts, owners: new Map(facts.owners).set(resource, asking) });
  const own = plans.filter(({ survey }) => survey.volume === volume);
  const refusal =
    own[0]?.survey.wish.refusal ?? (own[0]?.wait?.reason === "NoPlaceForReplica" ? own[0].wait : undefined);
  showPlans(progress, report, own);
  if (refusal && !isAsked && !flags.cancel && !flags.reset) throw new Error(`${refusal.message} ${refusal.remedy}`);
  const ending = isAsked && !flags.dryRun ? undefined : await confirm(flags);
  if (ending) return ending;
  const annotate = (annotations: Annotations): Promise<unknown> =>
    connection.client.patch(
      kinds.PersistentVolumeClaim,
      claim.metadata,
      "merge",
      { metadata: { uid: claim.metadata.uid, annotations } },
      { manager: "zea" },
    );
  await annotate(annotations);

  // A new count does not wait for a move that is asked for besides, and may have nowhere to go.
  const hasCount = ({ record, replicas }: PlacedVolume): boolean => {
    const disks = replicas.filter(({ diskful }) => diskful);
    const isWhole = disks.length === own[0]?.survey.wanted && disks.every(({ healthy }) => healthy);
    return REPLICAS in annotations && record.work?.why === "Move" && isWhole;
  };
  const look = watchCopies(connection, [resource], (one) => (!one.record.work || hasCount(one)) && isDone(one));
  return follow(progress, flags, async () => {
    const seen = await look();
    if (typeof seen === "string") return seen;
    // While it is there, the annotation keeps replicas off that node.
    if (from) await annotate({ [MOVE_FROM]: null, [MOVE_TO]: null });
    const nodes = seen.flatMap(disksOf);
    report.replicas = nodes;
    return { code: EXIT.done, message: `${name} has ${counted(nodes.length, "replica")}, on ${nodes.join(", ")}.` };
  });
}

async function rebalance({ connection, progress, report, flags }: Run): Promise<Ending> {
  const { facts, cluster } = await readFacts(connection, flags);
  const annotate = (value: string | null): Promise<unknown> =>
    connection.client.patch(
      CLUSTERS,
      cluster.metadata,
      "merge",
      { metadata: { annotations: { [REBALANCE]: value } } },
      { manager: "zea" },
    );
  const isMoving = ({ record }: PlacedVolume): boolean => record.work?.why === "Rebalance";
  const moving = [...facts.volumes.values()].filter(isMoving).length;
  if (flags.cancel) {
    progress.say(`Calling off ${counted(moving, "move")}.`);
    return (await confirm(flags)) ?? annotate(null).then(() => ({ code: EXIT.done, message: "Called off." }));
  }

  const earlier = cluster.metadata.annotations?.[REBALANCE];
  const isAsked = earlier !== undefined && (facts.policy.rebalance === "due" || moving > 0);
  const plans = planRepairs(isAsked ? facts : { ...facts, policy: { ...facts.policy, rebalance: "due" } });
  const moves = plans.filter(({ work }) => work?.why === "Rebalance");
  showPlans(progress, report, moves);
  if (moves.length === 0) return { code: EXIT.done, message: "No move would make the pools more even." };
  const ending = isAsked && !flags.dryRun ? undefined : await confirm(flags);
  if (ending) return ending;
  const request = isAsked ? earlier : new Date().toISOString();
  await annotate(request);

  let look: ReturnType<typeof watchCopies> | undefined;
  return follow(progress, flags, async () => {
    if (!look) {
      if ((await connection.cluster())?.status?.repair?.rebalanced !== request) return "waiting for the operator";
      const all = await connection.linstor((linstor) => readPlacedVolumes(linstor, undefined, {}));
      look = watchCopies(
        connection,
        [...all].flatMap(([name, one]) => (isMoving(one) ? name : [])),
        (one) => !isMoving(one),
      );
    }
    const seen = await look();
    return typeof seen === "string" ? seen : { code: EXIT.done, message: "The moves are over." };
  });
}
