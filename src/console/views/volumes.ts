/** The list of volumes, and one volume's page. */
import { StateReader } from "../../cluster/reader.ts";
import { listCopies, readCopies } from "../../diagnose/protection.ts";
import { movesIn } from "../../diagnose/status/moves.ts";
import { isDnsSubdomain } from "../../kube/model/labels.ts";
import { compareText } from "../../kube/model/object.ts";
import { type Change, labelOf } from "../changes.ts";
import type { Host } from "../host.ts";
import type { Look } from "../look.ts";
import { resyncsOf } from "./resyncs.ts";
import { whyOf } from "./why.ts";

const SHOWN = { events: 20, pods: 5 };

export function volumesOf({ volumes, state, usages }: Look) {
  const used = new Map(usages().map(({ name, usedBytes }) => [name, usedBytes]));
  return { volumes: volumes.map((one) => ({ ...one, usedBytes: used.get(one.name) })), unseen: state.unseen };
}

/** Those of the claim and of its pods, the newest first. Pods go by name, since a fail-over makes them anew. */
async function eventsOf({ source }: Host, namespace: string, claim: string, pods: string[]) {
  const reader = new StateReader(source, { tolerant: true });
  const about = (kind: string, name: string) => ({
    namespace,
    fieldSelector: `involvedObject.kind=${kind},involvedObject.name=${name}`,
  });
  const ofPods = pods.slice(0, SHOWN.pods).map((pod) => about("Pod", pod));
  const found = await reader.list("events", about("PersistentVolumeClaim", claim), ...ofPods);
  const events = found.map((event) => ({
    at: event.series?.lastObservedTime ?? event.lastTimestamp ?? event.eventTime ?? "",
    about: `${event.involvedObject.kind === "Pod" ? "pod" : "claim"} ${event.involvedObject.name}`,
    warning: event.type === "Warning",
    reason: event.reason,
    message: event.message,
  }));
  return { list: events.sort((a, b) => compareText(b.at, a.at)).slice(0, SHOWN.events), unseen: reader.state.unseen };
}

/** `label` is a claim's `NAMESPACE/NAME`, or a PersistentVolume. A claim that is not bound has no `volume`. */
export async function volumeOf(host: Host, look: Look, label: string, changes: Change[]) {
  const volume = look.volumes.find((one) => one.claim === label || one.name === label);
  const [namespace = "", claim, ...rest] = (volume ? labelOf(volume) : label).split("/");
  const isClaim = claim !== undefined && rest.length === 0 && [namespace, claim].every(isDnsSubdomain);
  if (!volume && !isClaim) throw new Error(`there is no volume ${label}`);
  if (host.team?.namespace && namespace !== host.team.namespace)
    throw new Error(`this console shows only namespace ${host.team.namespace}; start another with -n`);
  const [why, events, stored] = isClaim
    ? await Promise.all([
        whyOf(host, look, { kind: "PersistentVolumeClaim", namespace, name: claim }),
        eventsOf(host, namespace, claim, volume?.pods ?? []),
        readCopies(host.source, namespace),
      ])
    : [];
  const own = changes.filter(({ kind, names }) => kind === "volume" && names.includes(label));
  return {
    volume,
    claim: isClaim ? { namespace, claim } : undefined,
    resyncs: resyncsOf({ ...look, volumes: volume ? [volume] : [] }),
    usage: volume && look.usages().find(({ name }) => name === volume.name),
    copies: stored && {
      list: listCopies(stored).filter((one) => one.claim === `${namespace}/${claim}`),
      unseen: stored.unseen,
    },
    move: movesIn(look.state).find(({ name }) => name === volume?.claim)?.message,
    why,
    events,
    changes: own.slice(0, SHOWN.events).map(({ names: _, ...change }) => change),
    /** Those with a pool of its kind. */
    nodes: look.status.nodes.flatMap(({ name, pools }) =>
      pools.some(({ kind }) => kind === volume?.kind) ? name : [],
    ),
  };
}

export type Volumes = ReturnType<typeof volumesOf>;
export type VolumeDetail = Awaited<ReturnType<typeof volumeOf>>;
