/** One volume: the chain from pod to disk, its replicas, and what has happened to it. */
import type { JSX } from "preact";
import type { VolumeUsage } from "../../cluster/capacity/usage.ts";
import type { VolumeEntry } from "../../cluster/volumes.ts";
import { sizeText } from "../../diagnose/words.ts";
import type { VolumeDetail } from "../views/volumes.ts";
import { Actions, type Field, type Offer } from "./actions.tsx";
import { knownSize, snapshotSize } from "./capacity.tsx";
import { Icon } from "./icons.tsx";
import { useLive, useView } from "./live.ts";
import { Changes } from "./overview.tsx";
import {
  Badge,
  Card,
  Command,
  Few,
  Heading,
  Loading,
  Meter,
  Notice,
  NotSeen,
  Prose,
  Time,
  timeText,
  VolumeState,
} from "./parts.tsx";
import { linkTo, type Route } from "./route.ts";
import { Causes, Chain } from "./why.tsx";

const menuOf = (values: string[]): [string, string][] => values.map((value) => [value, value]);

function offersFor({ volume, claim, nodes, copies }: VolumeDetail): Offer[] {
  if (!volume || !claim) return [];
  const common = { subject: `${claim.namespace}/${claim.claim}`, given: claim };
  const disks = volume.replicas.flatMap(({ node, diskful }) => (diskful ? node : []));
  const size = {
    name: "size",
    label: `New size (now ${sizeText(volume.sizeBytes)})`,
    value: sizeText(2 * volume.sizeBytes),
  };
  const grow: Offer = { ...common, action: "grow", verb: "Grow", fields: [size] };
  const ready = (copies?.list ?? []).filter(({ state }) => state === "Ready");
  const choices = ready.map(({ kind, name, at }): [string, string] => [
    `${kind}=${name}`,
    `${timeText(at)}: ${kind} ${name}`,
  ]);
  const restore: Offer = {
    ...common,
    action: "restore",
    verb: "Restore",
    fields: [
      { name: "copy", label: "From", choices },
      { name: "to", label: "New claim", value: `${claim.claim}-restored` },
    ],
  };
  const ofBothKinds: Offer[] = [
    {
      ...common,
      action: "snapshot",
      verb: "Snapshot",
      fields: [{ name: "name", label: "Name", hint: "The claim's, with the time" }],
    },
    ...(ready.length > 0 ? [restore] : []),
    grow,
  ];
  const to = {
    name: "to",
    label: "To",
    choices: [["", "The emptiest pool"], ...menuOf(nodes.filter((node) => !disks.includes(node)))],
  } satisfies Field;
  const move: Offer = { ...common, action: "move", verb: "Move" };
  if (volume.kind === "local") return [...ofBothKinds, { ...move, fields: [to] }];
  const replicas = { name: "replicas", label: `Replicas (now ${disks.length})`, value: String(disks.length + 1) };
  return [
    ...ofBothKinds,
    { ...common, action: "scale", verb: "Scale", fields: [replicas] },
    { ...move, fields: [{ name: "from", label: "From", choices: menuOf(disks) }, to] },
  ];
}

function Replicas({ replicas, resyncs }: Pick<VolumeEntry, "replicas"> & Pick<VolumeDetail, "resyncs">): JSX.Element {
  return (
    <Card title="Replicas">
      {replicas.length === 0 && <p class="calm">No replica was seen.</p>}
      <ul class="rows">
        {replicas.map(({ node, state, diskful, healthy, inUse }) => (
          <li key={node} class="spread">
            <span>
              <b>{node}</b>{" "}
              <span class="small">{[!diskful && "no disk", inUse && "in use"].filter(Boolean).join(", ")}</span>
            </span>
            <Badge tone={healthy ? "good" : /^unknown$/i.test(state) ? "dim" : "warn"}>{state}</Badge>
          </li>
        ))}
        {resyncs.map(({ node, percent }) => (
          <li key={`to ${node}`} class="stack tight">
            <b>Resync to {node}</b>
            <Meter percent={percent} tone="dim" label={`Resync to ${node}`} />
          </li>
        ))}
      </ul>
    </Card>
  );
}

function Usage(usage: VolumeUsage): JSX.Element {
  const figures = {
    Requested: knownSize(usage.requestedBytes),
    "Used by one copy": knownSize(usage.usedBytes),
    "All copies": knownSize(usage.footprintBytes),
    "Held by snapshots": snapshotSize(usage),
  };
  return (
    <Card title="Space">
      <dl class="figures body">
        {Object.entries(figures).map(([title, figure]) => (
          <div key={title}>
            <dt class="small">{title}</dt>
            <dd>{figure}</dd>
          </div>
        ))}
      </dl>
    </Card>
  );
}

const COPY_TONES = { Ready: "good", Pending: "dim", Failed: "bad" } as const;

function Copies({ list, unseen }: NonNullable<VolumeDetail["copies"]>): JSX.Element {
  return (
    <Card title="Snapshots and backups">
      {unseen[0] && <p class="calm">Could not see all of them: {unseen[0].why}</p>}
      {list.length + unseen.length === 0 && <p class="calm">It has none, so there is nothing to restore it from.</p>}
      <Few items={list} limit={5}>
        {({ kind, name, at, state, message }) => (
          <li key={`${kind} ${name}`} class="stack tight">
            <div class="spread">
              <b>{name}</b>
              <Badge tone={COPY_TONES[state]}>{state}</Badge>
            </div>
            <span class="small">
              {kind} of <Time at={at} dated />
              {message && `: ${message}`}
            </span>
          </li>
        )}
      </Few>
    </Card>
  );
}

function Events({ list, unseen }: NonNullable<VolumeDetail["events"]>): JSX.Element {
  return (
    <Card title="Events">
      {list.length === 0 && (
        <p class="calm">
          {unseen[0]
            ? `Could not see them: ${unseen[0].why}`
            : "Kubernetes has no recent event of the claim or its pods."}
        </p>
      )}
      <Few items={list} limit={6}>
        {({ at, about, warning, reason, message }) => (
          <li key={`${at} ${about} ${reason} ${message}`} class={`entry ${warning ? "warn" : "dim"}`}>
            <Icon name={warning ? "warn" : "arrow"} label={warning ? "Warning:" : undefined} />
            <div class="stack tight">
              <div class="spread">
                <span>
                  <b>{reason}</b> <span class="small">{about}</span>
                </span>
                <span class="small">
                  <Time at={at} />
                </span>
              </div>
              <Prose text={message ?? ""} />
            </div>
          </li>
        )}
      </Few>
    </Card>
  );
}

export function VolumePage({ name }: Route): JSX.Element {
  const view = useView<VolumeDetail>("volume", name);
  const { volume, claim } = view.data ?? {};
  const team = useLive().pulse?.team;
  const lead = volume && (
    <>
      <span role="status">
        <VolumeState {...volume} />
      </span>
      <span>
        {[sizeText(volume.sizeBytes), volume.kind, volume.storageClass && `class ${volume.storageClass}`]
          .filter(Boolean)
          .join(" · ")}
      </span>
      {volume.message && <b>{volume.message}</b>}
    </>
  );
  return (
    <>
      <a class="small back" href={linkTo("volumes")}>
        All volumes
      </a>
      <Heading title={name} lead={lead}>
        {view.data && <Actions offers={offersFor(view.data)} namespace={claim?.namespace} />}
      </Heading>
      <Loading view={view}>
        {({ why, events, changes, move, resyncs, usage, copies }) => (
          <>
            {move && (
              <Notice tone="dim" icon="work" title="Moving">
                <Prose text={move} />
              </Notice>
            )}
            {why && (
              <>
                <Causes causes={why.causes} />
                <NotSeen unseen={why.unseen} />
                <Card title="From pod to disk">
                  <div class="chain">
                    <Chain links={why.chain} toMap={!team} />
                  </div>
                  <footer>
                    <Command text={why.command} />
                  </footer>
                </Card>
              </>
            )}
            <div class="columns even">
              <div class="stack wide">
                {volume && <Replicas replicas={volume.replicas} resyncs={resyncs} />}
                {usage && <Usage {...usage} />}
                <Changes changes={changes} />
              </div>
              <div class="stack wide">
                {copies && <Copies {...copies} />}
                {events && <Events {...events} />}
              </div>
            </div>
          </>
        )}
      </Loading>
    </>
  );
}
