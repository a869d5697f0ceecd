import type { Run } from "../../../cluster/disks/devices.ts";
import type { ReadVolumes } from "../../../cluster/linstor/placed-volumes.ts";
import { slicesOf, volumeLookup } from "../../../cluster/linstor/slices.ts";
import type { Next } from "../../../kube/queue.ts";
import { digestOf } from "../../../render/names.ts";
import { mapAtOnce } from "../../../runtime/at-once.ts";
import { backoffMs } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { pause } from "../../../runtime/slices.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { runInSatellite } from "../../manager/requests.ts";
import { persistentVolumes, volumeClaims } from "../../manager/volumes.ts";
import { usageResult } from "../usage/results.ts";
import { applyRecords } from "./apply.ts";
import { type Wanted, wantedRecords } from "./plan.ts";

type Brief = Pick<Wanted, "id" | "place" | "digest">;

const briefOf = ({ id, place, digest }: Wanted): Brief => ({ id, place, digest });
const digestOfAll = (records: Brief[]): string =>
  digestOf(JSON.stringify(records.map(({ place, digest }) => `${place.backend} ${digest}`).sort()));

const NODES_AT_ONCE = 8;
/** LINSTOR makes an LV anew, without its tags, when it rolls a volume back. */
const LOOK_AGAIN_MS = 3_600_000;

/** Keeps the record for `zea recover` beside each replica. It works from the regular reading of all volumes. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, linstor, clock, events, log, signal } = context;
  const [pvs, claims] = [persistentVolumes(context), volumeClaims(context)];
  /** By node, the records that were last tried, and until when it is left alone if they stay the same. */
  const tried = new Map<string, { digest: string; until: number; failures: number }>();
  let unread: ReadVolumes | undefined;

  async function reconcile(): Promise<Next> {
    await Promise.all([pvs.synced, claims.synced]);
    const read = unread;
    unread = undefined;
    if (!read?.definitions.length || pvs.problem || claims.problem) return "onChange";
    const groups = await linstor.client.listResourceGroups({ signal });
    const [all, rest] = [
      { ...read, pvs: pvs.list() },
      { groups, pools: linstor.pools(), claims },
    ];
    // The records themselves would fill the memory, and are made again for a node that needs them.
    const briefs = new Map<string, Brief[]>();
    for await (const slice of slicesOf(all))
      for (const [node, records] of wantedRecords({ ...slice, ...rest }))
        briefs.set(node, (briefs.get(node) ?? []).concat(records.map(briefOf)));
    for (const node of tried.keys()) if (!briefs.has(node)) tried.delete(node);
    let lookUp: ((ids: string[]) => typeof all) | undefined;
    await mapAtOnce([...briefs], NODES_AT_ONCE, async ([node, own]) => {
      await pause();
      await reconcileNode(node, own, () => {
        lookUp ??= volumeLookup(all);
        return wantedRecords({ ...lookUp(own.map(({ id }) => id)), ...rest }).get(node) ?? [];
      });
    });
    return "onChange";
  }

  async function reconcileNode(node: string, briefs: Brief[], makeRecords: () => Wanted[]): Promise<void> {
    const [known, pod, satellite] = [tried.get(node), caches.satellitePodOn(node), caches.satellites.get(node)];
    if (!pod || !satellite || (known && clock.now() < known.until && known.digest === digestOfAll(briefs))) return;
    const records = makeRecords();
    const digest = digestOfAll(records);
    const run: Run = (command) => runInSatellite(context, pod, command);
    try {
      const isDone = await applyRecords(run, records, clock.date());
      tried.set(node, { digest, until: clock.now() + (isDone ? LOOK_AGAIN_MS : 0), failures: 0 });
    } catch (error) {
      signal.throwIfAborted();
      const message = `cannot write the record that \`zea recover\` needs: ${messageOf(error)}`;
      // An `lvs` that hangs stays, so the tries get fewer.
      const failures = (known?.failures ?? 0) + 1;
      tried.set(node, { digest, until: clock.now() + backoffMs(failures, 15_000, LOOK_AGAIN_MS), failures });
      // Once is no news: its pod may have been restarting.
      if (failures > 1) {
        log.warn({ node }, message);
        events.record(satellite, { type: "Warning", reason: "RecordNotWritten", message }, signal);
      }
    }
  }

  const queue = manager.addController({ name: "records", reconcile });
  usageResult(context).read.add((read) => {
    unread = read;
    queue.add(ALL);
  });
}
