/** `zea volumes snapshot`. It is held to the checks of a schedule, as far as the user may see what those need. */
import type { Command } from "commander";
import { homeOf, isLocalDriver } from "../../api/local-names.ts";
import { volumeIdOf } from "../../api/logical-volume.ts";
import type { Connection } from "../../cluster/connection.ts";
import { logicalVolumesOf, SNAPSHOT_CLASSES, SNAPSHOTS, type SnapshotClass } from "../../cluster/kinds.ts";
import { readLinstor } from "../../cluster/linstor/parts.ts";
import type { ObjectOf } from "../../cluster/state.ts";
import { readPublished } from "../../diagnose/team/published.ts";
import { seesCluster } from "../../diagnose/team/view.ts";
import { Informer, type InformerOptions } from "../../kube/informer.ts";
import { timestamp } from "../../kube/model/object.ts";
import { kinds, type Resource } from "../../kube/resources.ts";
import { CLAIM_RECORD, recordOfClaim } from "../../protect/claim-record.ts";
import {
  localPoolObstacle,
  notSeen,
  type Obstacle,
  placementsOf,
  replicatedPoolObstacle,
  wayToSnapshot,
} from "../../protect/obstacles.ts";
import { isOverdue } from "../../protect/schedules/snapshots.ts";
import { diagnosis } from "../../reasons/catalogue.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { createLogger } from "../../runtime/log.ts";
import { namespacedName } from "../namespace.ts";
import { confirm, type Ending, EXIT, follow } from "../node/dialogue.ts";
import { defineOperation, type Run } from "./command.ts";

type Flags = { name?: string; class?: string };
type Claim = ObjectOf<"claims">;

export function defineSnapshot(volumes: Command): void {
  defineOperation<Flags>(volumes, "snapshot", "Take a snapshot of a claim now. It stays until you delete it.", snapshot)
    .argument("<claim>", "NAMESPACE/NAME")
    .option("--name <name>", "the VolumeSnapshot's name; default: the claim's, with the time")
    .option("--class <name>", "its VolumeSnapshotClass; default: one that fits");
}

const refusal = ({ message, remedy }: Obstacle): Error => new Error(`${message} ${remedy}`);

/** The class to use, which may have yet to be created. It throws if a schedule would pass the claim over. */
async function checkedClass(connection: Connection, claim: Claim, className?: string): Promise<SnapshotClass> {
  async function load<T>(
    resource: Resource<T>,
    name?: string,
    index?: InformerOptions<T>["index"],
  ): Promise<Informer<T>> {
    const scope = name ? { fieldSelector: `metadata.name=${name}`, namespace: claim.metadata.namespace } : {};
    const cache = new Informer(connection.client, resource, { ...scope, index, log: createLogger("error") });
    await cache.load(new AbortController().signal);
    return cache;
  }
  const volumeName = claim.spec?.volumeName ?? "";
  const pvs = await load(kinds.PersistentVolume, volumeName);
  const [pv] = pvs.list();
  const driver = pv?.spec?.csi?.driver;
  const view = {
    pvs,
    snapshots: await load(SNAPSHOTS, volumeName),
    snapshotClasses: await load(SNAPSHOT_CLASSES),
    nodes: await load(kinds.Node, (pv && homeOf(pv)) || volumeName),
    logicalVolumes: isLocalDriver(driver) ? [await load(logicalVolumesOf(driver), undefined, volumeIdOf)] : [],
    createSnapshotClasses: true,
  };
  const way = wayToSnapshot(view, claim, className);
  if (!("pv" in way)) throw refusal(way);

  let obstacle = isLocalDriver(driver) ? localPoolObstacle(view, way.pv) : undefined;
  if (driver === CSI_DRIVER) {
    const { pools, resources } = await connection.linstor((linstor) =>
      readLinstor(linstor, ["pools", "resources"], {}, []),
    );
    obstacle =
      pools && resources
        ? replicatedPoolObstacle(placementsOf({ pools, resources }), way.pv)
        : notSeen("LINSTOR gave no answer");
  }
  if (obstacle) throw refusal(obstacle);
  return way.snapshotClass;
}

/** A team cannot see a split brain, in which a snapshot stops the writer. But its volume is never Healthy then. */
async function requireHealthy({ client }: Connection, claim: Claim): Promise<undefined> {
  const { state = "Unknown" } = (await readPublished(client, [claim], [])).get(claim.metadata.uid)?.health ?? {};
  if (state === "Healthy") return undefined;
  throw new Error(
    `its volume is ${state}; wait until it is Healthy, or ask an administrator, who can see whether a snapshot is safe`,
  );
}

async function snapshot({ connection, flags, progress, report }: Run<Flags>, label: string): Promise<Ending> {
  const { client } = connection;
  const target = namespacedName(label);
  const claim = await client.get(kinds.PersistentVolumeClaim, target);
  if (claim?.status?.phase !== "Bound") throw new Error(`there is no bound claim ${label}; see \`zea volumes\``);
  if (!(await client.serves(SNAPSHOTS))) throw refusal(diagnosis("SnapshotsNotInstalled", {}));
  const chosen = await ((await seesCluster(connection))
    ? checkedClass(connection, claim, flags.class)
    : requireHealthy(connection, claim));

  const stamp = timestamp(new Date()).replace(/[-:Z]/g, "").replace("T", "-");
  const metadata = { namespace: target.namespace, name: flags.name ?? `${target.name.slice(0, 200)}-${stamp}` };
  const className = chosen?.metadata.name ?? flags.class;
  const object = {
    apiVersion: SNAPSHOTS.apiVersion,
    kind: SNAPSHOTS.kind,
    metadata: { ...metadata, annotations: { [CLAIM_RECORD]: JSON.stringify(recordOfClaim(claim)) } },
    spec: { volumeSnapshotClassName: className, source: { persistentVolumeClaimName: target.name } },
  };
  await client.create(object, { dryRun: true });
  const newClass = chosen?.metadata.uid ? undefined : chosen;
  if (newClass) progress.say(`No VolumeSnapshotClass fits, so ${className} is created.`);
  if (!chosen) progress.say("You may not see how full its pools are, so that is not checked.");
  progress.say(
    `${label} gets the snapshot ${metadata.name}, of ${className ? `class ${className}` : "the default class"}.`,
  );
  Object.assign(report, { ...metadata, dryRun: Boolean(flags.dryRun) });
  const ending = await confirm({ ...flags, yes: true });
  if (ending) return ending;
  if (newClass) await client.create(newClass);
  await client.create(object);

  async function look(): Promise<Ending | string> {
    const made = await client.get(SNAPSHOTS, metadata);
    if (!made) return { code: EXIT.failed, message: `error: ${metadata.name} was deleted meanwhile` };
    if (made.status?.readyToUse) return { code: EXIT.done, message: `Snapshot ${metadata.name} is ready.` };
    const message = made.status?.error?.message ?? "waiting for the snapshot controller";
    return isOverdue(made, Date.now()) ? { code: EXIT.failed, message: `error: ${message}` } : message;
  }
  return follow(
    progress,
    flags,
    look,
    `\`kubectl get volumesnapshots -n ${target.namespace}\` shows when it is ready.`,
  );
}
