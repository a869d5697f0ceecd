/** Nodes by zone, with their pools, disks and replicas. */
import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { ReplicaEntry, VolumeEntry } from "../../cluster/volumes.ts";
import type { Outage } from "../../diagnose/outage.ts";
import { sizeText } from "../../diagnose/words.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { counted, some } from "../../runtime/model/words.ts";
import { labelOf } from "../changes.ts";
import type { NodeDetail, Nodes } from "../views/nodes.ts";
import type { Volumes } from "../views/volumes.ts";
import { Icon } from "./icons.tsx";
import { useView } from "./live.ts";
import { NodePanel } from "./node-panel.tsx";
import { Badge, Empty, Heading, Loading, Meter, NodeState, NotSeen } from "./parts.tsx";
import { linkTo, nodeLink, type Route, volumeLink } from "./route.ts";
import { collator } from "./table.tsx";

const SHOWN_REPLICAS = 8;
/** With more nodes, only the picked one lists its healthy replicas. */
const FEW_NODES = 12;

type Node = Nodes["nodes"][number];
type Placed = { volume: VolumeEntry; replica: ReplicaEntry };
type Marks = { effects: Map<string, Outage["volumes"][number]>; traced: string; trace(volume: string): void };

/** A local volume's replica is never said to be in use, but its pod can run nowhere else. */
const podsOn = ({ volume, replica }: Placed): string[] =>
  replica.inUse || volume.kind === "local" ? (volume.pods ?? []) : [];

function Replica({ placed, marks }: { placed: Placed; marks: Marks }): JSX.Element {
  const { volume, replica } = placed;
  const label = labelOf(volume);
  const [pods, effect] = [podsOn(placed), marks.effects.get(label)];
  const isUnknown = /^unknown$/i.test(replica.state);
  const tone = replica.healthy ? "good" : isUnknown ? "dim" : "warn";
  const kinds = [tone, !replica.diskful && "diskless", marks.traced === volume.name && "traced"];
  const [trace, forget] = [() => marks.trace(volume.name), () => marks.trace("")];
  return (
    <li>
      <a
        class={`replica ${kinds.filter(Boolean).join(" ")}`}
        href={volumeLink(label)}
        onMouseEnter={trace}
        onFocus={trace}
        onMouseLeave={forget}
        onBlur={forget}
      >
        <Icon name={tone} label={replica.healthy ? "healthy:" : undefined} />
        <span class="name">{replica.diskful ? label : `(${label})`}</span>
        {!replica.healthy && <span class="small">{isUnknown ? "no report" : replica.state}</span>}
        {!replica.diskful && <span class="unseen">no disk</span>}
        {effect?.effect === "stops" && <Badge tone="bad">would stop</Badge>}
        {pods.length > 0 && (
          <span class="pod">
            <Icon name="pod" label="used here by pod" />
            {some(pods, ", ", 1)}
          </span>
        )}
      </a>
    </li>
  );
}

function Pool({ node, pool }: { node: string; pool: Node["pools"][number] }): JSX.Element {
  const { name, kind, type, totalBytes, percent, tone, disks, problem } = pool;
  return (
    <li class="stack tight">
      <div class="spread">
        <b>{name}</b>
        <span class="small">
          {kind === "local" ? `local ${type}` : type}
          {totalBytes ? ` · ${sizeText(totalBytes)}` : ""}
        </span>
      </div>
      {percent !== undefined && <Meter percent={percent} tone={tone} label={`Use of ${node}/${name}`} />}
      {percent === undefined && <span class="small">{problem ? "not usable" : "use not known"}</span>}
      {disks.map((disk) => (
        <span key={disk.name} class="small disk">
          <Icon name="disk" label="disk" />
          <span class="name" title={disk.name}>
            {disk.name.replace(/^\/dev\/disk\/.*\//, "")}
          </span>
          {disk.state && <Badge tone="bad">{disk.state}</Badge>}
        </span>
      ))}
    </li>
  );
}

type CardProps = { node: Node; placed: Placed[]; isPicked: boolean; isBrief: boolean; marks: Marks };

function NodeCard({ node: { name, state, pools }, placed, isPicked, isBrief, marks }: CardProps): JSX.Element {
  const shown = placed.slice(0, SHOWN_REPLICAS).filter(({ replica }) => !isBrief || !replica.healthy);
  return (
    <article class={`node${isPicked ? " picked" : ""}`} aria-label={name}>
      <h3>
        <a href={isPicked ? linkTo("map") : nodeLink(name)} aria-current={isPicked ? "true" : undefined}>
          <span class="name">{name}</span>
          <NodeState state={state} />
        </a>
      </h3>
      <ul class="stack">
        {pools.map((pool) => (
          <Pool key={`${pool.kind} ${pool.name}`} node={name} pool={pool} />
        ))}
        {pools.length === 0 && <li class="small">No pool was seen</li>}
      </ul>
      {placed.length > 0 && (
        <ul class="replicas">
          {shown.map((one) => (
            <Replica key={one.volume.name} placed={one} marks={marks} />
          ))}
          {placed.length > shown.length && (
            <li>
              <a class="replica" href={linkTo("volumes", { node: name })}>
                {counted(placed.length, "volume")} on {name}
              </a>
            </li>
          )}
        </ul>
      )}
    </article>
  );
}

/** On each node, replicas in trouble come first, then those in use, and those without a disk last. */
function placesOf(volumes: VolumeEntry[] = []): Map<string, Placed[]> {
  const rank = (one: Placed): number =>
    !one.replica.healthy ? 0 : podsOn(one).length ? 1 : one.replica.diskful ? 2 : 3;
  const all = volumes.flatMap((volume) => volume.replicas.map((replica) => ({ volume, replica })));
  return groupBy(
    all.sort((a, b) => rank(a) - rank(b)),
    ({ replica }) => replica.node,
  );
}

function Zones({ nodes, picked, outage }: { nodes: Node[]; picked: string; outage: Outage | undefined }): JSX.Element {
  const { data } = useView<Volumes>("volumes");
  const places = useMemo(() => placesOf(data?.volumes), [data]);
  const [traced, trace] = useState("");
  const effects = useMemo(() => new Map(outage?.volumes.map((one) => [one.name, one])), [outage]);
  const troubleFirst = [...nodes].sort(
    (a, b) => Number(a.state === "Ready") - Number(b.state === "Ready") || collator.compare(a.name, b.name),
  );
  const zones = [...groupBy(troubleFirst, ({ zone }) => zone ?? "")].sort(([a], [b]) => a.localeCompare(b));
  const hasDiskless = data?.volumes.some(({ replicas }) => replicas.some(({ diskful }) => !diskful));
  return (
    <div class="stack">
      <div class="zones">
        {zones.map(([zone, own]) => (
          <section key={zone} class="zone">
            <h2>
              {zone ? `Zone ${zone}` : "No zone"} <span class="small">{counted(own.length, "node")}</span>
            </h2>
            <div class="nodes">
              {own.map((node) => (
                <NodeCard
                  key={node.name}
                  node={node}
                  placed={places.get(node.name) ?? []}
                  isPicked={node.name === picked}
                  isBrief={nodes.length > FEW_NODES && node.name !== picked}
                  marks={{ effects, traced, trace }}
                />
              ))}
            </div>
          </section>
        ))}
      </div>
      {hasDiskless && <p class="small">A volume in brackets has no disk on that node, as a tie-breaker has none.</p>}
    </div>
  );
}

export function MapPage({ name }: Route): JSX.Element {
  const view = useView<Nodes>("nodes");
  const detail = useView<NodeDetail>(name && "node", name);
  return (
    <>
      <Heading title="Map" lead="Pick a node to see what would happen if it went down now." />
      <Loading view={view}>
        {({ nodes, unseen }) => (
          <>
            <NotSeen unseen={unseen} />
            <div class={name ? "with-panel" : undefined}>
              {name && <NodePanel key={name} name={name} view={detail} />}
              <Zones nodes={nodes} picked={name} outage={detail.data?.outage} />
            </div>
            {nodes.length === 0 && (
              <Empty icon="map" title="No storage node was seen">
                A node appears here once it has a satellite or local storage. <code>zea doctor</code> says what is
                missing.
              </Empty>
            )}
          </>
        )}
      </Loading>
    </>
  );
}
