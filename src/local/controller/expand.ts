import { homeOf } from "../../api/local-names.ts";
import { bytesOf } from "../../api/logical-volume.ts";
import { Status } from "../../csi/status.ts";
import { unlessAbsent } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Next } from "../../kube/queue.ts";
import { kinds } from "../../kube/resources.ts";
import { saysErasing } from "../../reasons/logical-volume.ts";
import { messageOf } from "../../runtime/errors.ts";
import { codeOf } from "../errors.ts";
import { quantityOf } from "../protocol.ts";
import type { Context } from "./context.ts";
import {
  conditionOf,
  finished,
  handedToNode,
  nextGrowth,
  refused,
  type StatusPatch,
  stageOf,
  started,
} from "./growth.ts";
import { ANNOTATION } from "./keys.ts";
import { volumeOf } from "./lookup.ts";
import { type Claim, isBoundTo, keyOf, modeOf, type Pv, wantsGrowth } from "./objects.ts";
import { claimUsers } from "./pods.ts";
import { sizeFor } from "./sizing.ts";

const INFEASIBLE: number[] = [Status.invalidArgument, Status.outOfRange, Status.notFound, Status.resourceExhausted];
/** After these errors the node may still grow the volume. */
const UNDECIDED: number[] = [Status.deadlineExceeded, Status.aborted];
const NODE_RETRY_MS = 5 * 60_000;

/** Grows the volume of a claim that asks for more than it has. Adds it to `outOfSpace` if its node has no room. */
export async function expand(context: Context, pv: Pv, outOfSpace: Set<string>, signal: AbortSignal): Promise<Next> {
  const { claims, clock, events } = context;
  outOfSpace.delete(pv.metadata.name);
  const { name = "", namespace, uid } = pv.spec?.claimRef ?? {};
  let claim = claims.get(name, namespace);
  if (!claim || claim.metadata.uid !== uid) return "onChange";
  if (!wantsGrowth(claim) && pv.metadata.annotations?.[ANNOTATION.preResizeCapacity] && pv.status?.phase === "Bound") {
    await patchPv(context, pv, { [ANNOTATION.preResizeCapacity]: null }, {}, signal);
  }
  const growth = nextGrowth(claim, pv);
  if (growth.step === "none" || !isBoundTo(pv, claim)) return "onChange";
  if (growth.step === "node") return annotatePodsForResize(context, claim, pv, signal);

  // The kubelet retries each time that the controller hands the resize to it. Wait, or the two would loop at full
  // speed.
  if (stageOf(claim) === "NodeResizeInfeasible") {
    const failedAt = Date.parse(conditionOf(claim, "NodeResizeError")?.lastTransitionTime ?? "");
    const afterMs = failedAt + NODE_RETRY_MS - clock.date().getTime();
    if (afterMs > 0) return { afterMs };
  }
  if (!growth.resumed)
    claim = await patchStatus(context, claim, started(claim, quantityOf(growth.bytes), clock.date()), signal);
  try {
    await grow(context, claim, pv, growth.bytes, signal);
    return "onChange";
  } catch (error) {
    if (hasStatus(error, 409)) throw error;
    const [code, message] = [codeOf(error), messageOf(error)];
    if (saysErasing(message)) events.record(claim, { type: "Normal", reason: "Erasing", message });
    else events.record(claim, { type: "Warning", reason: "VolumeResizeFailed", message });
    if (signal.aborted || UNDECIDED.includes(code)) throw error;
    const patch = refused(claim, message, INFEASIBLE.includes(code), clock.date());
    if (patch) await patchStatus(context, claim, patch, signal);
    if (code !== Status.resourceExhausted) throw error;
    outOfSpace.add(pv.metadata.name);
    return "retry";
  }
}

async function grow(context: Context, claim: Claim, pv: Pv, bytes: number, signal: AbortSignal): Promise<void> {
  const { client, volumes, events, metrics, clock, log } = context;
  const { name } = pv.metadata;
  const say = (reason: string, message: string): boolean => events.record(claim, { type: "Normal", reason, message });
  if (!conditionOf(claim, "ControllerResizeError")) say("Resizing", `growing volume ${name} to ${quantityOf(bytes)}`);
  const volume = await volumeOf(context, pv, signal);
  const wanted = sizeFor({ required: bytes, limit: 0 });
  const grown = await metrics.timed("expand", () => volumes.grow(volume, wanted, { client, signal }));
  const size = quantityOf(grown);

  const isBlock = modeOf(pv) === "Block";
  if (grown > bytesOf(pv.spec?.capacity?.storage)) {
    // Should the claim be made again before the file system has grown, Kubernetes gives it this as its capacity.
    const before = isBlock ? {} : { [ANNOTATION.preResizeCapacity]: String(claim.status?.capacity?.storage) };
    await patchPv(context, pv, before, { capacity: { storage: size } }, signal);
  }
  await patchStatus(
    context,
    claim,
    isBlock ? finished(claim, size, clock.date()) : handedToNode(claim, clock.date()),
    signal,
  );
  if (isBlock) say("VolumeResizeSuccessful", `volume ${name} has grown to ${size}`);
  else say("FileSystemResizeRequired", `volume ${name} has grown to ${size}; its node has the file system to grow`);
  log.info({ volume: name, claim: keyOf(claim), size }, "grown");
}

/** A kubelet looks at a pod's volumes about once a minute, or at once when the pod changes. */
async function annotatePodsForResize(context: Context, claim: Claim, pv: Pv, signal: AbortSignal): Promise<Next> {
  const { client, clock } = context;
  const since = conditionOf(claim, "FileSystemResizePending")?.lastTransitionTime;
  if (!since || stageOf(claim) === "NodeResizeInProgress") return "onChange";
  const { namespace } = claim.metadata;
  const node = homeOf(pv);
  const fieldSelector = node ? `spec.nodeName=${node},status.phase=Running` : "status.phase=Running";
  for await (const { pod, claim: used } of claimUsers(client, { namespace, fieldSelector }, signal)) {
    const { name, annotations } = pod.metadata;
    // The condition's time has whole seconds, so an annotation from within that second may be for an earlier request.
    const isMarked = Date.parse(annotations?.[ANNOTATION.resizeRequested] ?? "") >= Date.parse(since) + 1_000;
    if (used !== claim.metadata.name || isMarked) continue;
    const metadata = { annotations: { [ANNOTATION.resizeRequested]: clock.date().toISOString() } };
    await unlessAbsent(client.patch(kinds.Pod, { name, namespace }, "merge", { metadata }, { signal }));
  }
  return "onChange";
}

async function patchStatus(context: Context, claim: Claim, patch: StatusPatch, signal: AbortSignal): Promise<Claim> {
  const { name, namespace, resourceVersion } = claim.metadata;
  const body = { ...patch, metadata: { ...patch.metadata, resourceVersion } };
  const target = { name, namespace, subresource: "status" };
  const now = await context.client.patch(kinds.PersistentVolumeClaim, target, "merge", body, { signal });
  context.claims.note(now);
  return now;
}

async function patchPv(
  context: Context,
  pv: Pv,
  annotations: object,
  spec: object,
  signal: AbortSignal,
): Promise<void> {
  const { name, uid } = pv.metadata;
  const body = { metadata: { uid, annotations }, spec };
  context.pvs.note(await context.client.patch(kinds.PersistentVolume, { name }, "merge", body, { signal }));
}
