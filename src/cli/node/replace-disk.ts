/** `zea node replace-disk`. */
import { randomUUID } from "node:crypto";
import type { Connection } from "../../cluster/connection.ts";
import { inspectBackend } from "../../cluster/disks/replace.ts";
import { CLUSTERS } from "../../cluster/kinds.ts";
import { describeDisk, diskFailureOf } from "../../decide/disks/failures.ts";
import {
  digestOfRequest,
  REPLACE_PREFIX,
  type ReplaceRequest,
  readPoolRecord,
  replaceRequestFor,
} from "../../decide/disks/records.ts";
import { isRefilling } from "../../decide/disks/refill.ts";
import { type WantedPool, wantedPools } from "../../decide/pools/pools.ts";
import { keyFor } from "../../decide/removal/intent.ts";
import { kinds } from "../../kube/resources.ts";
import type { LinstorClient } from "../../linstor/client.ts";
import { sameName } from "../../linstor/model/address.ts";
import {
  planReplacement,
  type ReplacementPlan,
  readReplicas,
} from "../../operator/controllers/registration/disks/plan.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { startMeter } from "../operation.ts";
import type { Progress } from "../progress.ts";
import { type Choices, confirm, type Ending, EXIT, follow } from "./dialogue.ts";
import { confirmLoss } from "./remove.ts";
import { Session } from "./session.ts";
import { runnerOn } from "./survey.ts";

export type ReplaceChoices = Choices & { pool?: string; device?: string[] };

async function recordOf(linstor: LinstorClient, node: string, pool: string) {
  const found = (await linstor.listPools(node, { cached: true })).find((one) => sameName(one.storage_pool_name, pool));
  if (!found) throw new Error(`${node} has no pool ${pool} yet; see \`kubectl describe linstorsatellite ${node}\``);
  return readPoolRecord(found.props);
}

export async function replaceDisk(
  connection: Connection,
  name: string,
  choices: ReplaceChoices,
  progress: Progress,
  report: Record<string, unknown>,
): Promise<Ending> {
  const { client } = connection;
  const session = new Session(name, connection);
  const [{ cluster, satellite }, node] = [await session.objects(), await client.get(kinds.Node, { name })];
  if (!satellite || !node) throw new Error(`there is no satellite on ${name}; see \`kubectl get linstorsatellites\``);
  const pools = wantedPools(satellite.spec?.storagePools, node);
  const isTroubled = (one: WantedPool): unknown =>
    diskFailureOf(satellite, one.name) ?? satellite.status?.refills?.some(({ pool }) => pool === one.name);
  const [pool, other] = pools.filter((one) =>
    choices.pool ? sameName(one.name, choices.pool) : pools.length === 1 || isTroubled(one),
  );
  if (!pool || other)
    throw new Error(`name one of the node's pools with --pool: ${some(pools.map((one) => one.name)) || "it has none"}`);

  const run = await runnerOn(connection, name);
  const { plan, record } = await session.linstor(async (linstor) => {
    const record = await recordOf(linstor, name, pool.name);
    const found = {
      backend: await inspectBackend(run, pool),
      replicas: await readReplicas(linstor, name, pool.name, {}),
    };
    const wish = { devices: choices.device, survivors: record?.survivors };
    return { record, plan: await planReplacement({ run, client, node, satellite }, linstor, pool, found, wish) };
  });
  if (typeof plan === "string") throw new Error(`pool ${pool.name}: ${plan}`);
  Object.assign(report, { node: name, pool: pool.name, ...plan });

  let request: ReplaceRequest | undefined;
  if (plan.method !== "reattach" || (plan.refilled.length > 0 && !record?.stage)) {
    progress.say(`Pool ${pool.name} on ${name}: ${diskFailureOf(satellite, pool.name) ?? "its disks are replaced"}.`);
    for (const line of describePlan(plan)) progress.say(`  ${line}`);
    const ending =
      plan.atStake.length > 0 && !choices.dryRun ? await confirmLoss(name, choices) : await confirm(choices);
    if (ending) return ending;
    const devices = plan.format.map((disk) => disk.name);
    request = { version: 1, pool: pool.name, devices, acceptLoss: plan.atStake, id: randomUUID() };
    const metadata = {
      uid: cluster.metadata.uid,
      annotations: { [keyFor(REPLACE_PREFIX, name)]: JSON.stringify(request) },
    };
    await client.patch(CLUSTERS, { name: cluster.metadata.name }, "merge", { metadata }, { manager: "zea" });
  } else if (!record?.stage || choices.dryRun) {
    const state = record?.stage
      ? "is being refilled"
      : "has all its disks. To replace one that still works, pull it first";
    return { code: EXIT.done, message: `Pool ${pool.name} on ${name} ${state}.` };
  }
  return followRefill(session, pool.name, request, choices, progress);
}

function describePlan({ method, format, keep, refilled, atStake, snapshots }: ReplacementPlan): string[] {
  const kept = method === "recreate" ? "ERASED, since its thin pool lay on the missing disk too" : "kept";
  const filled = refilled.filter((name) => !atStake.includes(name));
  return [
    ...format.map((disk) => `FORMATTED (blank now): ${describeDisk(disk)}`),
    ...keep.map((disk) => `${kept}: ${describeDisk(disk)}`),
    ...(method === "reattach" ? ["No disk is missing, so nothing is formatted. To replace one, pull it first."] : []),
    ...(method !== "reattach" && format.length === 0 ? ["There is no new disk, so the pool goes on with these."] : []),
    ...atStake.map((name) => `MAY BE LOST: no good copy of ${name} is known elsewhere`),
    ...(snapshots.length > 0 ? [`These snapshots keep only their other copies: ${some(snapshots)}`] : []),
    filled.length > 0 ? `To be refilled or moved: ${some(filled)}` : "No replica is left to refill.",
  ];
}

function followRefill(
  session: Session,
  pool: string,
  request: ReplaceRequest | undefined,
  choices: Choices,
  progress: Progress,
): Promise<Ending> {
  const { name } = session;
  const meter = startMeter();
  /** Of each volume that has been seen unfinished. */
  const sizes = new Map<string, number>();
  return follow(progress, choices, async () => {
    const { cluster, satellite } = await session.objects();
    const status = satellite?.status?.refills?.find((one) => one.pool === pool);
    return session.linstor(async (linstor) => {
      const record = await recordOf(linstor, name, pool);
      if (request && !record?.done?.includes(digestOfRequest(request))) {
        const now = replaceRequestFor(cluster, name);
        if (typeof now === "object" && now.id === request.id) return status?.message ?? "waiting for the operator";
        return { code: EXIT.failed, message: "The request has been withdrawn, or replaced by another." };
      }
      if (!record?.stage)
        return { code: EXIT.done, message: `Pool ${pool} on ${name} is whole, and no replica waits for it.` };
      const open = (await readReplicas(linstor, name, pool, {})).filter(isRefilling);
      if (status?.reason === "RefillWaiting" || open.length === 0) return status?.message ?? "waiting for the operator";
      const names = open.flatMap(({ volume }) => (sizes.has(volume.name) ? [] : [volume.name]));
      for (const one of await linstor.listResourceDefinitions({ names }))
        sizes.set(one.name, 1024 * one.volume_definitions.reduce((sum, { size_kib }) => sum + size_kib, 0));
      const total = [...sizes.values()].reduce((a, b) => a + b, 0);
      const left = open.reduce(
        (sum, { volume, percent }) => sum + (sizes.get(volume.name) ?? 0) * (1 - percent / 100),
        0,
      );
      return `${counted(open.length, "replica")} to refill: ${meter(total - left, total)}`;
    });
  });
}
