/** The ConfigMap that says that a cluster was taken over from Piraeus Operator, and which images are held. */

import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { runningImages } from "../../../decide/running-images.ts";
import { DIGEST_ANNOTATION } from "../../../kube/applier.ts";
import type { KubeObject } from "../../../kube/model/object.ts";
import type { ClusterRole } from "../../../kube/model/types.generated.ts";
import { kinds } from "../../../kube/resources.ts";
import { HELD_ANNOTATION, heldImages } from "../../../render/held-images.ts";
import { APP_NAME, COMPONENT, FIELD_MANAGER, LABEL, OPERATOR_LEASE, TAKE_OVER_RECORD } from "../../../render/names.ts";
import { backoffMs, sleep } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import type { Context } from "../../manager/context.ts";

const KEY = "take-over.json";
/** `held` is null once the images have been let go, which is for good. */
const record = z.object({ held: heldImages.nullable() });
export type TakeOver = z.infer<typeof record>;

/** Call before any object is written. Undefined for a cluster that Zea made itself, or if the term ends first. */
export async function loadTakeOver(context: Context): Promise<TakeOver | undefined> {
  const { clock, log, signal } = context;
  for (let failures = 1; !signal.aborted; failures++) {
    try {
      return await tryLoadTakeOver(context);
    } catch (error) {
      if (!signal.aborted)
        log.warn({ error: messageOf(error) }, `cannot use ConfigMap ${TAKE_OVER_RECORD}; trying again`);
      await sleep(clock, backoffMs(failures, 250, 30_000), signal);
    }
  }
  return undefined;
}

/** One attempt. */
export async function tryLoadTakeOver(context: Context): Promise<TakeOver | undefined> {
  const { caches, applier, options, log } = context;
  if (!options.lease && workloadsOf(context).some(isForeign)) await waitForLeaseToExpire(context);
  const stored = await read(context);
  const workloads = workloadsOf(context);
  const foreign = workloads.some(isForeign);
  const marked = workloads.some(({ metadata }) => metadata.annotations?.[HELD_ANNOTATION]);
  if (!foreign && (stored || !marked)) return stored;

  const role = applier.cached({ ...kinds.ClusterRole, name: COMPONENT.csiController }) as ClusterRole | undefined;
  const held = runningImages({
    cluster: caches.cluster(),
    satellites: caches.satellites.list(),
    nodes: caches.nodes.list(),
    workloads,
    csiRules: role?.rules ?? [],
  });
  if (isDeepStrictEqual(held, stored?.held)) return stored;
  await writeTakeOver(context, { held });
  log.info({ images: held.images }, "taking over from Piraeus Operator, and keeping the images that run");
  return { held };
}

function workloadsOf({ caches }: Context): KubeObject[] {
  const all = [...caches.deployments.list(), ...caches.daemonSets.list()];
  return all.filter(({ metadata }) => metadata.labels?.[LABEL.name] === APP_NAME);
}

/** Piraeus applies under the same name as Zea, so after going back to it the digest is gone again. */
function isForeign({ metadata }: KubeObject): boolean {
  return !metadata.annotations?.[DIGEST_ANNOTATION];
}

/** An old operator that has no pod to know it by still renews its Lease, which Zea ignores without an election. */
async function waitForLeaseToExpire({ client, options: { namespace }, clock, log, signal }: Context): Promise<void> {
  let seen: { version: string; at: number } | undefined;
  for (;;) {
    const lease = await client.get(kinds.Lease, { name: OPERATOR_LEASE, namespace }, { signal });
    const { holderIdentity, leaseDurationSeconds = 0 } = lease?.spec ?? {};
    if (!lease || !holderIdentity) return;
    if (!seen) log.warn({ holder: holderIdentity }, `Zea waits until the Lease ${OPERATOR_LEASE} is no longer renewed`);
    const version = lease.metadata.resourceVersion;
    if (seen?.version !== version) seen = { version, at: clock.now() };
    if (clock.now() - seen.at >= leaseDurationSeconds * 1000) return;
    await sleep(clock, 1_000, signal);
  }
}

async function read({ client, options: { namespace }, log, signal }: Context): Promise<TakeOver | undefined> {
  const stored = await client.get(kinds.ConfigMap, { name: TAKE_OVER_RECORD, namespace }, { signal });
  try {
    return stored && record.parse(JSON.parse(stored.data?.[KEY] ?? ""));
  } catch {
    log.warn(`ConfigMap ${TAKE_OVER_RECORD} is damaged; going by the workloads instead`);
    return undefined;
  }
}

/** It has no owner: a LinstorCluster that is made again finds the same database, at the same version. */
export async function writeTakeOver({ client, options, signal }: Context, takeOver: TakeOver): Promise<void> {
  const metadata = { name: TAKE_OVER_RECORD, namespace: options.namespace, labels: { [LABEL.name]: "zea" } };
  const data = { [KEY]: JSON.stringify(takeOver, null, 2) };
  await client.apply({ apiVersion: "v1", kind: "ConfigMap", metadata, data }, { manager: FIELD_MANAGER, signal });
}
