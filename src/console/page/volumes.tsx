/** The list of volumes. It is searched in the browser, so that no key waits for the cluster. */
import type { JSX } from "preact";
import { useEffect, useMemo, useRef } from "preact/hooks";
import type { ReplicaEntry, VolumeEntry } from "../../cluster/volumes.ts";
import { STATE_TONES } from "../../diagnose/tones.ts";
import { some } from "../../runtime/model/words.ts";
import { labelOf } from "../changes.ts";
import type { Volumes } from "../views/volumes.ts";
import { sizeColumn } from "./capacity.tsx";
import { Icon } from "./icons.tsx";
import { useView } from "./live.ts";
import { Empty, Heading, Loading, NotSeen, VolumeState } from "./parts.tsx";
import { linkTo, type Query, type Route, replaceRoute, volumeLink } from "./route.ts";
import { type Column, Table } from "./table.tsx";

type Row = Volumes["volumes"][number];

const STATES = Object.keys(STATE_TONES);

/** By their names in the address. */
const FILTERS: Record<string, { title: string; valuesOf(volume: VolumeEntry): (string | undefined)[] }> = {
  state: { title: "State", valuesOf: ({ state }) => [state] },
  namespace: { title: "Namespace", valuesOf: ({ claim }) => [claim?.split("/")[0]] },
  class: { title: "Class", valuesOf: ({ storageClass }) => [storageClass] },
  kind: { title: "Kind", valuesOf: ({ kind }) => [kind] },
  node: { title: "Node", valuesOf: ({ replicas }) => replicas.map(({ node }) => node) },
};

function Replica({ node, diskful, healthy, inUse, state }: ReplicaEntry): JSX.Element {
  return (
    <span class={`chip${diskful ? "" : " diskless"}${healthy ? "" : " warn"}`} title={state}>
      {!healthy && <Icon name="warn" label={`${state} on`} />}
      {inUse && <Icon name="pod" label="in use on" />}
      {diskful ? node : `(${node})`}
    </span>
  );
}

const COLUMNS: Column<Row>[] = [
  {
    title: "Claim",
    order: labelOf,
    cell: (volume) => (
      <>
        <a href={volumeLink(labelOf(volume))}>{labelOf(volume)}</a>
        {volume.message && <div class="small">{volume.message}</div>}
      </>
    ),
  },
  { title: "State", order: ({ state }) => STATES.indexOf(state), cell: (volume) => <VolumeState {...volume} /> },
  sizeColumn("Size", ({ sizeBytes }) => sizeBytes),
  sizeColumn("Used", ({ usedBytes }) => usedBytes),
  { title: "Pod", order: ({ pods }) => pods?.[0] ?? "", cell: ({ pods }) => (pods ? some(pods, ", ", 1) || "–" : "?") },
  { title: "Class", order: ({ storageClass = "" }) => storageClass, cell: ({ storageClass }) => storageClass || "–" },
  {
    title: "Replicas",
    cell: ({ replicas }) => (
      <span class="chips">
        {replicas.map((one) => (
          <Replica key={one.node} {...one} />
        ))}
      </span>
    ),
  },
];

function indexOf(volumes: VolumeEntry[]) {
  const textOf = ({ claim, name, id, pods = [], storageClass, state, replicas }: VolumeEntry): string =>
    [claim, name, id, ...pods, storageClass, state, ...replicas.map((one) => `${one.node} ${one.state}`)]
      .join(" ")
      .toLowerCase();
  const choices = Object.values(FILTERS).map(({ valuesOf }) =>
    [...new Set(volumes.flatMap(valuesOf))].flatMap((value) => value || []).sort(),
  );
  return { texts: new Map(volumes.map((volume) => [volume, textOf(volume)])), choices };
}

function List({ volumes, query }: { volumes: Row[]; query: Query }): JSX.Element {
  const search = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const onKey = (event: KeyboardEvent): void => {
      if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
      event.preventDefault();
      search.current?.focus();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);

  const { texts, choices } = useMemo(() => indexOf(volumes), [volumes]);
  const words = (query.q ?? "").toLowerCase().split(/\s+/);
  const chosen = Object.entries(FILTERS).filter(([key]) => query[key]);
  const keep = (volume: VolumeEntry): boolean =>
    words.every((word) => texts.get(volume)?.includes(word)) &&
    chosen.every(([key, { valuesOf }]) => valuesOf(volume).includes(query[key]));
  const change = (more: Query): void => replaceRoute(linkTo("volumes", { ...query, page: undefined, ...more }));
  return (
    <>
      <search class="fields">
        <div class="field grow">
          <label for="search">Search</label>
          <input
            ref={search}
            id="search"
            type="search"
            placeholder="Claim, pod, node or volume ( / )"
            value={query.q ?? ""}
            onInput={(event) => change({ q: event.currentTarget.value })}
          />
        </div>
        {Object.entries(FILTERS).map(([key, { title }], at) => (
          <div key={key} class="field">
            <label for={key}>{title}</label>
            <select
              id={key}
              value={query[key] ?? ""}
              onChange={(event) => change({ [key]: event.currentTarget.value })}
            >
              {[...new Set(["", ...(choices[at] ?? []), query[key] ?? ""])].map((value) => (
                <option key={value} value={value}>
                  {value || "All"}
                </option>
              ))}
            </select>
          </div>
        ))}
      </search>
      <div class="card">
        <Table
          label="Volumes"
          columns={COLUMNS}
          rows={volumes}
          keep={keep}
          keyOf={({ name }) => name}
          query={query}
          onChange={change}
          empty={
            <Empty icon="volumes" title="No volume matches">
              <a href={linkTo("volumes")}>Clear the search and the filters</a>
            </Empty>
          }
        />
      </div>
      <p class="small">
        <Icon name="pod" /> is where a volume is in use. A node in brackets has no disk for it.
      </p>
    </>
  );
}

export function VolumesPage({ query }: Route): JSX.Element {
  return (
    <>
      <Heading title="Volumes" />
      <Loading view={useView<Volumes>("volumes")}>
        {({ volumes, unseen }) => (
          <>
            <NotSeen unseen={unseen} />
            {volumes.length > 0 ? (
              <List volumes={volumes} query={query} />
            ) : (
              <Empty icon="volumes" title={unseen.length > 0 ? "No volume could be seen" : "No volumes yet"}>
                A volume appears here when a claim of one of Zea's StorageClasses is bound.
              </Empty>
            )}
          </>
        )}
      </Loading>
    </>
  );
}
