/** For a user who may not see PersistentVolumes: the links and causes that a claim's summary gives. */
import type { State } from "../../api/claim-summary.ts";
import { counted } from "../../runtime/model/words.ts";
import type { Published } from "../team/published.ts";
import { ageText, sizeText } from "../words.ts";
import { type Cause, cause, zea } from "./cause.ts";
import type { Claim, Facts, PersistentVolume } from "./facts.ts";
import { type Link, link } from "./link.ts";

const REASONS = {
  Missing: "VolumeLost.summary",
  Unavailable: "VolumeUnavailable.summary",
  Degraded: "VolumeDegraded.summary",
  Syncing: "Syncing.summary",
} as const satisfies Partial<Record<State, string>>;

export const publishedOf = ({ published }: Facts, { metadata }: Claim): Published | undefined =>
  published?.get(metadata.uid ?? "");

/** What the claim tells of its PersistentVolume. Kubernetes sets that condition once the volume has grown. */
export function volumeFrom({ spec, status }: Claim): PersistentVolume {
  const hasGrown = status?.conditions?.some((one) => one.type === "FileSystemResizePending" && one.status === "True");
  const capacity = hasGrown ? spec?.resources?.requests : status?.capacity;
  return { apiVersion: "v1", kind: "PersistentVolume", metadata: { name: spec?.volumeName ?? "" }, spec: { capacity } };
}

export function publishedCauses({ metadata }: Claim, { summary, health }: Published): Cause[] {
  const { state, message = "" } = health;
  if (state === "Healthy" || state === "Unknown") return [];
  const step = zea("volumes", "-n", metadata.namespace ?? "");
  const found = cause(REASONS[state], `pv/${summary.volume}`, { claim: metadata.name, detail: message }, step);
  return [{ ...found, blocking: state === "Missing" || state === "Unavailable" }];
}

export function publishedLinks(
  { copiesOf, at }: Facts,
  depth: number,
  { metadata }: Claim,
  { summary, health }: Published,
): Link[] {
  const { state, message, replicas } = health;
  const { usedBytes } = summary.usage;
  const isKnown = state !== "Unknown";
  const copies =
    summary.kind === "local" ? "local" : counted(replicas.filter(({ diskful }) => diskful).length, "replica");
  const { snapshots, lastBackup } = copiesOf?.(`${metadata.namespace}/${metadata.name}`) ?? {};
  const facts = [
    copies,
    usedBytes !== undefined && `${sizeText(usedBytes)} used`,
    snapshots && counted(snapshots.length, "snapshot"),
    lastBackup ? `backed up ${ageText(lastBackup.at, at)} ago` : lastBackup === null && "no backup",
    !isKnown && message,
  ];
  return [
    link(depth, "volume", summary.volume, isKnown ? state === "Healthy" : null, ...facts),
    ...(isKnown ? replicas : []).map(({ node, diskful, healthy, inUse, state: own }): Link => {
      const shown = own === "unknown" ? "does not report" : healthy && !diskful ? "diskless by design" : own;
      const kind = summary.kind === "local" ? "node" : "replica";
      return link(depth + 1, kind, node, healthy, shown, inUse && "in use");
    }),
  ];
}
