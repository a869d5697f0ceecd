/** Makes a lost node's peers stop counting its disks for quorum. A peer that is offline does so once it is back. */

import { output, type Run } from "../../../cluster/disks/devices.ts";
import { isOnline } from "../../../decide/nodes/availability.ts";
import {
  commandsToForget,
  commandsToRestore,
  lostVotersIn,
  recordsOfLoss,
} from "../../../decide/removal/lost-voters.ts";
import type { NodeContents } from "../../../decide/removal/step.ts";
import { layoutOf } from "../../../decide/volumes/replicas.ts";
import type { Next } from "../../../kube/queue.ts";
import { eachAtOnce, mapAtOnce } from "../../../runtime/at-once.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { some } from "../../../runtime/model/words.ts";
import type { Context } from "../../manager/context.ts";
import { runInSatellite } from "../../manager/requests.ts";
import { connectedPodOn } from "../registration/results.ts";
import { pollAgain } from "./context.ts";

/** Call it before LINSTOR's `node lost`, which tells the peers nothing and takes the replicas' DRBD node IDs with it. */
export async function forgetDisks({ linstor, log, signal }: Context, { node, resources }: NodeContents): Promise<void> {
  const name = node.name.toLowerCase();
  const shared = (layoutOf(resources).get(name) ?? []).filter(({ replicated, replicas }) => {
    const disks = replicas.filter(({ diskful }) => diskful);
    return replicated && disks.length > 1 && disks.some((one) => one.node === name);
  });
  if (shared.length === 0) return;
  const failed = new Set<string>();
  await mapAtOnce(shared, 8, ({ name: volume }) =>
    linstor.client.deleteResource(volume, node.name, { signal }).catch((error: unknown) => {
      signal.throwIfAborted();
      failed.add(volume);
      log.warn({ node: name, volume, error: messageOf(error) }, "cannot delete a lost replica");
    }),
  );
  const after = await linstor.client.viewResources({ resources: shared.map((one) => one.name), signal });
  for (const [survivor, override_props] of recordsOfLoss(name, after, failed))
    await linstor.client.modifyNode(survivor, { override_props }, { signal });
}

/** Carries out what `forgetDisks` has left on record for one survivor. */
export async function forgetLostVoters(context: Context, name: string): Promise<Next> {
  const { caches, events, linstor, log, signal } = context;
  const node = linstor.reach.is === "up" ? linstor.node(name)?.node : undefined;
  const voters = lostVotersIn(node?.props ?? {});
  const satellite = caches.satellites.get(name);
  if (!node || !isOnline(node) || voters.length === 0 || !satellite) return "onChange";
  const pod = connectedPodOn(context, name);
  if (!pod) return pollAgain(context, "soon");

  const run: Run = (command) => runInSatellite(context, pod, command);
  const resources = await linstor.client.viewReplicas({ resources: voters.map(({ volume }) => volume), signal });
  const done: string[] = [];
  const mended: string[] = [];
  await eachAtOnce(voters, { width: 4, afterFailure: "goOn" }, async (voter) => {
    for (const command of commandsToRestore(name, voter, resources)) await output(run, command);
    const commands = commandsToForget(name, voter, resources);
    if (!commands) return;
    for (const command of commands) await output(run, command);
    done.push(voter.key);
    if (commands.length > 0) mended.push(voter.volume);
  }).catch((error: unknown) => {
    const message = `a volume still counts the vote of a lost node; trying again: ${messageOf(error)}`;
    events.record(satellite, { type: "Warning", reason: "LostVoter", message }, signal);
  });
  if (done.length > 0) {
    await linstor.client.modifyNode(name, { delete_props: done }, { signal });
    await linstor.reread(name);
  }
  if (mended.length > 0) {
    log.info({ node: name, volumes: mended }, "forgot the disks of a lost node");
    const message = `the vote of a lost node no longer counts for ${some(mended.sort())}`;
    events.record(satellite, { type: "Normal", reason: "LostVoterForgotten", message }, signal);
  }
  return done.length === voters.length ? "onChange" : "retry";
}
