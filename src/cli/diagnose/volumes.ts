import type { Command } from "commander";
import { type ClusterState, readClusterState } from "../../cluster/state.ts";
import {
  asUserOfClaims,
  isUnhealthy,
  listVolumes,
  type ReplicaEntry,
  type VolumeEntry,
} from "../../cluster/volumes.ts";
import { readTeamView, type TeamVolume } from "../../diagnose/team/view.ts";
import { STATE_TONES } from "../../diagnose/tones.ts";
import { findOrphans, type OrphanEntry, readForOrphans } from "../../diagnose/volumes/orphans.ts";
import { type Outcome, reclaim } from "../../diagnose/volumes/reclaim.ts";
import { ageText, sizeText } from "../../diagnose/words.ts";
import { nearest } from "../../kube/model/suggest.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { counted } from "../../runtime/model/words.ts";
import { connected } from "../connection.ts";
import { durationOption } from "../go-flags.ts";
import { asTyped } from "../invocation.ts";
import { defineIntegrity } from "../volumes/integrity.ts";
import { defineReplicaCommands } from "../volumes/replicas.ts";
import { defineRestore } from "../volumes/restore.ts";
import { defineSnapshot } from "../volumes/snapshot.ts";
import { type DiagnoseFlags, EXIT, interruptible, present, withDiagnoseFlags } from "./command.ts";
import { inScope, type Scope, type ScopeFlags, withScopeFlags } from "./scope.ts";
import { type Screen, type Span, type Text, toned } from "./screen.ts";

type ListFlags = DiagnoseFlags & ScopeFlags & { node?: string; orphans?: boolean; unhealthy?: boolean };
type ReclaimFlags = ListFlags & { yes?: boolean; dryRun?: boolean; timeout: number };

/** Room for a PersistentVolume's name beside the rest. */
const WIDE = 150;

export function defineVolumes(program: Command): void {
  const volumes = program
    .command("volumes")
    .description("List volumes with their claims, pods and replicas, and the orphans that no claim uses.")
    .option("--node <name>", "only those with a replica on this node")
    .option("--unhealthy", "only volumes that are not healthy")
    .option("--orphans", "only orphans");
  withScopeFlags(withDiagnoseFlags(volumes)).action(list);
  defineReplicaCommands(volumes);
  defineIntegrity(volumes);
  defineSnapshot(volumes);
  defineRestore(volumes);
  volumes
    .command("reclaim")
    .description("Destroy orphans for good. Without --yes it only shows what it would do.")
    .argument("<name...>", "orphans, as --orphans lists them")
    .option("-y, --yes", "destroy their data")
    .option("--dry-run", "only show what would happen, even with --yes")
    .addOption(durationOption("--timeout", "how long a node may take to remove a volume", 120_000))
    .addHelpText("after", `\nIt takes -o and the connection flags of \`${asTyped("zea volumes")}\`.`)
    .action((names: string[], _flags: object, command: Command) => destroy(names, command.optsWithGlobals()));
}

const HEALTH_PARTS = ["nodes", "pvs", "logicalVolumes", "resources", "storageClasses", "satellites"] as const;

function list(given: ListFlags): Promise<void> {
  return inScope(given, (scope) => (scope.namespace || scope.isTeam ? listClaims(scope) : listAll(scope)));
}

const isWanted = ({ node, unhealthy }: ListFlags, { replicas, state }: VolumeEntry): boolean =>
  (!node || replicas.some((one) => one.node === node.toLowerCase())) && !(unhealthy && state === "Healthy");

/** One namespace's, or what a team may see. An orphan has no claim, and so no namespace. */
async function listClaims({ connection, namespace, isTeam, flags }: Scope<ListFlags>): Promise<void> {
  if (flags.orphans)
    throw new Error(
      isTeam
        ? "only a user who may list PersistentVolumes can see orphans"
        : "orphans belong to no namespace; leave out -n",
    );
  const options = { timeoutMs: flags.requestTimeout };
  const seen = isTeam ? undefined : await readClusterState(connection, HEALTH_PARTS, options);
  if (seen) requireNode(seen, flags);
  const view = await readTeamView(connection, namespace, { ...options, live: seen && listVolumes(seen) });
  const volumes = view.volumes.filter((one) => isWanted(flags, one));
  const unseen = [...(seen?.unseen ?? []), ...view.unseen];
  const report = { volumes, orphans: [], unlistedOrphans: 0, unseen };
  present(flags, report, volumes.some(isUnhealthy), (screen) => {
    const none = `No ${flags.unhealthy ? "unhealthy " : ""}volumes${namespace ? ` in ${namespace}` : ""}`;
    if (volumes.length > 0) drawVolumes(screen, volumes, new Date(view.at));
    else screen.line(`${none}${unseen.length > 0 ? " could be seen" : ""}.`);
  });
}

function requireNode(seen: ClusterState, flags: ListFlags): void {
  const known = [
    ...(seen.nodes ?? []).map(({ metadata }) => metadata.name),
    ...(seen.resources ?? []).map(({ node_name }) => node_name.toLowerCase()),
    ...(seen.logicalVolumes ?? []).map(({ spec }) => spec.nodeName),
  ];
  // Answering "No volumes" for a mistyped name could lead someone to wipe the real node.
  if (flags.node && seen.nodes && seen.unseen.length === 0 && !known.includes(flags.node.toLowerCase())) {
    const near = nearest(flags.node, [...new Set(known)]);
    throw new Error(`there is no node ${flags.node}${near ? `; did you mean ${near}?` : ""}`);
  }
}

async function listAll({ connection, flags }: Scope<ListFlags>): Promise<void> {
  const wants = { volumes: flags.unhealthy || !flags.orphans, orphans: flags.orphans || !flags.unhealthy };
  const options = { timeoutMs: flags.requestTimeout, trim: { pods: asUserOfClaims } };
  const seen = await readForOrphans(connection, wants.volumes ? ["pods", "storageClasses", "satellites"] : [], options);
  requireNode(seen, flags);
  const isOn = (nodes: string[]): boolean => !flags.node || nodes.includes(flags.node.toLowerCase());
  const volumes = (wants.volumes ? listVolumes(seen) : []).filter((one) => isWanted(flags, one));
  const found = wants.orphans ? findOrphans(seen) : { orphans: [], unlisted: 0 };
  const orphans = found.orphans.filter(({ nodes }) => isOn(nodes));
  const report = { volumes, orphans, unlistedOrphans: found.unlisted, unseen: seen.unseen };
  present(flags, report, volumes.some(isUnhealthy), (screen) => {
    const none = (what: string): string => `No ${what}${seen.unseen.length > 0 ? " could be seen" : ""}.`;
    if (volumes.length > 0) drawVolumes(screen, volumes, seen.at);
    else if (wants.volumes) screen.line(none(flags.unhealthy ? "unhealthy volumes" : "volumes"));
    if (orphans.length > 0) drawOrphans(screen, orphans, found.unlisted, seen.at);
    else if (flags.orphans) screen.line(none("orphans"));
  });
}

function replicaText({ node, diskful, healthy, inUse }: ReplicaEntry, index: number): Span[] {
  const name = `${diskful ? node : `(${node})`}${inUse ? "*" : ""}`;
  return [index > 0 ? " " : "", toned(healthy ? (diskful ? undefined : "dim") : "warn", name)];
}

function teamCells({ usage: { usedBytes }, snapshots, lastBackup }: TeamVolume, now: Date): string[] {
  const backup = lastBackup === undefined ? [] : [lastBackup ? ageText(lastBackup.at, now) : "none"];
  return [usedBytes === undefined ? "?" : sizeText(usedBytes), String(snapshots?.length ?? "?"), ...backup];
}

function drawVolumes(screen: Screen, volumes: (VolumeEntry | TeamVolume)[], now: Date): void {
  const [first] = volumes;
  const more = first && "usage" in first ? ["USED", "SNAPS", "BACKUP"].slice(0, teamCells(first, now).length) : [];
  const wide = screen.width >= WIDE || screen.shape.piped;
  const columns = [
    { title: "CLAIM", shrink: 18 },
    { title: "POD", shrink: 8 },
    { title: "SIZE", right: true },
    ...more.map((title) => ({ title, right: true })),
    { title: "STATE" },
    ...(screen.width >= 110 || wide ? [{ title: "KIND" }] : []),
    ...(wide ? [{ title: "VOLUME" }] : []),
    { title: "REPLICAS", shrink: 24 },
  ];
  const rows = volumes.map((one): Text[] => {
    const { name, kind, claim, pods, sizeBytes, state, syncPercent, replicas } = one;
    const [pod = "-", ...others] = pods ?? ["?"];
    return [
      claim ?? name,
      others.length > 0 ? `${pod}+${others.length}` : pod,
      sizeText(sizeBytes),
      ...("usage" in one ? teamCells(one, now) : []),
      toned(STATE_TONES[state], syncPercent === undefined ? state : `${state} ${Math.floor(syncPercent)}%`),
      ...[kind, name].slice(0, columns.length - more.length - 5),
      replicas.flatMap(replicaText),
    ];
  });
  screen.table(columns, rows);
  if (volumes.some(({ replicas }) => replicas.some(({ inUse, diskful }) => inUse || !diskful))) {
    screen.line(toned("dim", "* in use there   (node) without a disk"));
  }
  for (const [index, { name, claim, message }] of volumes.filter(isUnhealthy).entries()) {
    if (index === 0) screen.gap();
    screen.paragraph(`${claim ?? name}: ${message}`, { lead: toned("warn", "! ") });
  }
}

const REMAINS: Record<OrphanEntry["remains"], string> = {
  PersistentVolume: "Released PersistentVolumes",
  Resource: "LINSTOR resources without a PersistentVolume",
  LogicalVolume: "LogicalVolumes without a PersistentVolume or snapshot",
  Data: "volumes on disk without a LogicalVolume or PersistentVolume",
};

function drawOrphans(screen: Screen, orphans: OrphanEntry[], unlisted: number, now: Date): void {
  const wide = screen.width >= 110;
  const columns = [
    { title: "NAME" },
    { title: "SIZE", right: true },
    { title: "AGE", right: true },
    { title: "NODES", shrink: 12 },
  ];
  for (const [remains, title] of Object.entries(REMAINS)) {
    const group = orphans.filter((one) => one.remains === remains);
    if (group.length === 0) continue;
    const claims = wide && group.some(({ formerClaim }) => formerClaim) ? [{ title: "FORMER CLAIM", shrink: 20 }] : [];
    const rows = group.map((one) => [
      one.name,
      sizeText(one.sizeBytes),
      ageText(one.createdAt, now),
      one.nodes.join(" "),
      one.formerClaim ?? "",
    ]);
    screen.heading(`Orphans: ${title}`).table([...columns, ...claims], rows);
  }
  screen.gap();
  if (unlisted > 0) screen.paragraph(`The nodes have ${unlisted} more; each lists only its largest.`);
  screen.line("To see whether one can be destroyed:").command("zea volumes reclaim NAME");
}

async function destroy(names: string[], flags: ReclaimFlags): Promise<void> {
  if (flags.node || flags.orphans || flags.unhealthy) {
    throw new Error("--node, --orphans and --unhealthy only filter the list; name each orphan to reclaim");
  }
  const confirmed = Boolean(flags.yes && !flags.dryRun);
  const options = { confirmed, waitMs: flags.timeout, timeoutMs: flags.requestTimeout };
  const { outcomes, unseen } = await connected(flags, (connection) =>
    interruptible((signal) => reclaim(connection.requireIdentity(), names, { ...options, signal })),
  );
  const results = groupBy(outcomes, ({ result }) => result);
  const report = { dryRun: !confirmed, outcomes, unseen };
  present(flags, report, false, (screen) => {
    for (const outcome of outcomes) drawOutcome(screen, outcome, confirmed);
    const gone = results.get("Reclaimed")?.length;
    const doubt = results.has("Failed") ? " for certain" : "";
    if (gone || doubt) screen.gap().line(`Destroyed ${counted(gone ?? 0, "volume")}${doubt}.`);
    else if (results.has("Refused")) screen.gap().line("Nothing was destroyed.");
    else
      screen
        .gap()
        .paragraph(
          "This was a dry run. A node still refuses a volume that is open there. To destroy the data for good, add --yes.",
        );
  });
  process.exitCode = results.has("Failed") ? EXIT.failed : results.has("Refused") ? EXIT.found : EXIT.fine;
}

function drawOutcome(screen: Screen, { name, result, message, orphan }: Outcome, confirmed: boolean): void {
  const verdicts: Record<Outcome["result"], Span> = {
    Reclaimable: toned("warn", confirmed ? "Left alone" : "Would destroy"),
    Reclaimed: toned("good", "Destroyed"),
    Refused: toned("bad", "Refused"),
    Failed: toned("bad", "Failed"),
  };
  screen.line(verdicts[result], ` ${name}`);
  if (orphan) {
    const { sizeBytes, kind, nodes, createdAt, formerClaim } = orphan;
    const facts = [
      `${sizeText(sizeBytes)} ${kind} on ${nodes.join(", ") || "no node"}`,
      createdAt && `${ageText(createdAt, new Date())} old`,
      formerClaim && `once claim ${formerClaim}`,
    ];
    screen.paragraph(facts.filter(Boolean).join("; "), { lead: "  " });
  }
  if (message) screen.paragraph(message, { lead: "  " });
}
