/** The operator's plan for replicas, as a command makes it, shows it and follows it. */
import type { LinstorCluster } from "../../api/cluster.ts";
import { activeCluster } from "../../cluster/active-cluster.ts";
import type { Connection } from "../../cluster/connection.ts";
import { readPlacedVolumes } from "../../cluster/linstor/placed-volumes.ts";
import { readClusterState } from "../../cluster/state.ts";
import { hostsOf, type Owner, ownersOf, policyOf } from "../../decide/repair/facts.ts";
import { standingOf, type VolumePlan } from "../../decide/repair/plan.ts";
import type { Facts } from "../../decide/repair/survey.ts";
import { dataKibOf, nodesOf, type PlacedVolume } from "../../decide/repair/volumes.ts";
import { claimOf } from "../../decide/volumes/local.ts";
import { sizeText } from "../../diagnose/words.ts";
import type { PersistentVolumeClaim } from "../../kube/model/types.generated.ts";
import type { Stored } from "../../kube/resources.ts";
import { sleep, systemClock } from "../../runtime/clock.ts";
import { type OperationFlags, startMeter } from "../operation.ts";
import type { Progress } from "../progress.ts";
import { volumeNamed } from "./command.ts";

const PARTS = ["clusters", "satellites", "nodes", "pvs", "claims", "storageClasses", "linstorNodes", "pools"] as const;
/** On top of the pause that `follow` makes. LINSTOR asks the satellites for each look. */
const PAUSE_MS = 1_500;

export async function readFacts(
  connection: Connection,
  { requestTimeout: timeoutMs }: OperationFlags,
): Promise<{ facts: Facts; cluster: Stored<LinstorCluster> }> {
  const state = await readClusterState(connection, PARTS, { timeoutMs });
  const { clusters = [], pvs, claims, storageClasses, linstorNodes, pools, unseen } = state;
  const cluster = activeCluster(clusters);
  if (!cluster || !pvs || !claims || !storageClasses || !linstorNodes || !pools)
    throw new Error(
      unseen[0]
        ? `cannot read ${unseen[0].what}: ${unseen[0].why}`
        : "there is no LinstorCluster; check the kubeconfig and its context",
    );
  const volumes = await connection.linstor((linstor) => readPlacedVolumes(linstor, undefined, { timeoutMs }));
  const now = Date.now();
  const hosts = hostsOf({ ...state, cluster, pools }, () => now);
  return {
    cluster,
    facts: { now, policy: policyOf(cluster), hosts, volumes, owners: ownersOf(pvs, claims, storageClasses) },
  };
}

/** `name` is `NAMESPACE/NAME`, or the name of a claim or a PersistentVolume. */
export function findVolume(
  { owners, volumes }: Facts,
  name: string,
): { resource: string; owner: Owner; claim: Stored<PersistentVolumeClaim>; volume: PlacedVolume } {
  const pvs = [...owners.values()].map(({ pv }) => pv);
  const pv = volumeNamed(pvs, name);
  const [resource = "", owner] = [...owners].find(([, one]) => one.pv === pv) ?? [];
  if (!owner?.claim) throw new Error(`no replicated volume has the claim ${name}; see \`zea volumes\``);
  const volume = volumes.get(resource);
  if (!volume) throw new Error(`LINSTOR has no volume with DRBD for ${name}; see \`zea volumes\``);
  return { resource, owner, claim: owner.claim as Stored<PersistentVolumeClaim>, volume };
}

export function showPlans(progress: Progress, report: Record<string, unknown>, plans: VolumePlan[]): void {
  report.plan = plans.map((plan) => {
    const { survey, work, step, wait } = plan;
    const { volume, owner, wish, wanted, disks } = survey;
    const [claim, sizeBytes] = [claimOf(owner.pv), dataKibOf(volume) * 1024];
    // The annotations of a move can outlast it.
    const move = [wish, work].find((one) =>
      nodesOf(volume.replicas.filter(({ diskful }) => diskful)).includes(one?.from ?? ""),
    );
    const { from, to } = move ?? {};
    const goals = [
      from && `leaves ${from}${to ? ` for ${to}` : ""}`,
      (!from || wish.count !== volume.record.count) && `gets ${wanted} in all`,
    ];
    const goal = goals.filter(Boolean).join(" and ");
    const next = standingOf(plan)?.message.replace("The operator is", "The first step is");
    progress.say(
      `${claim} (${sizeText(sizeBytes)}) has replicas on ${nodesOf(disks).join(", ")}, and ${goal}. ${next ?? ""}`.trim(),
    );
    return { name: volume.name, claim, sizeBytes, replicas: nodesOf(disks), wanted, from, to, step, wait };
  });
}

/** Each call of the result gives a line on the progress, or the volumes once all of them are done. */
export function watchCopies(
  connection: Connection,
  names: string[],
  isDone: (volume: PlacedVolume) => boolean,
): () => Promise<string | PlacedVolume[]> {
  const meter = startMeter();
  const copied = new Map<string, number>();
  return async () => {
    const volumes = [...(await connection.linstor((linstor) => readPlacedVolumes(linstor, names, {}))).values()];
    const open = volumes.filter((one) => !isDone(one));
    if (open.length === 0) return volumes;
    const percents = (one: PlacedVolume): number[] => one.replicas.flatMap(({ percent }) => percent ?? []);
    // A copy that was seen and no longer shows has ended.
    for (const one of volumes)
      if (percents(one).length > 0 || copied.has(one.name) || isDone(one))
        copied.set(one.name, Math.min(...percents(one), 100) / 100);
    const bytes = (share: (one: PlacedVolume) => number): number =>
      volumes.reduce((sum, one) => sum + share(one) * dataKibOf(one) * 1024, 0);
    const entries = (await connection.cluster())?.status?.repair?.volumes;
    const { message = "waiting for the operator" } =
      entries?.find(({ name }) => open.some((one) => one.name === name)) ?? {};
    await sleep(systemClock, PAUSE_MS);
    const isCopying = open.some((one) => percents(one).length > 0);
    const parts = [
      volumes.length > 1 && `${volumes.length - open.length} of ${volumes.length} moved`,
      isCopying
        ? meter(
            bytes(({ name }) => copied.get(name) ?? 0),
            bytes(() => 1),
          )
        : message,
    ];
    return parts.filter(Boolean).join(", ");
  };
}
