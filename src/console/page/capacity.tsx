/** `zea capacity`: who uses the space, and when it runs out. */
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { NamespaceUsage, VolumeUsage } from "../../cluster/capacity/usage.ts";
import type { Grouping } from "../../diagnose/capacity/csv.ts";
import { sizeText } from "../../diagnose/words.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Capacity } from "../views/capacity.ts";
import { useLive, useView } from "./live.ts";
import { Badge, Card, Empty, Heading, Loading, Meter, Notice, NotSeen } from "./parts.tsx";
import { PoolPlot } from "./plot.tsx";
import { request } from "./request.ts";
import { linkTo, type Query, type Route, replaceRoute, volumeLink } from "./route.ts";
import { type Column, Table } from "./table.tsx";

type Pool = Capacity["pools"][number];
type Usage = NamespaceUsage | VolumeUsage;

const TITLES: Record<Grouping, string> = { pool: "Pools", namespace: "Namespaces", volume: "Volumes" };
const nameOf = ({ node, name }: Pool): string => `${node}/${name}`;
const labelOf = ({ namespace, claim, name }: VolumeUsage): string => (claim ? `${namespace}/${claim}` : name);

/** A figure that is not known is never shown as 0. */
export const knownSize = (bytes: number | undefined): string => (bytes === undefined ? "?" : sizeText(bytes));
export const snapshotSize = ({ snapshotBytes, snapshotBytesEstimated }: Usage): string =>
  `${snapshotBytesEstimated && snapshotBytes ? "~" : ""}${knownSize(snapshotBytes)}`;

export function sizeColumn<T>(title: string, of: (row: T) => number | undefined): Column<T> {
  return { title, right: true, order: (row) => of(row) ?? -1, cell: (row) => knownSize(of(row)) };
}

const POOL_COLUMNS: Column<Pool>[] = [
  { title: "Pool", order: nameOf, cell: (pool) => <a href={linkTo(`capacity/${nameOf(pool)}`)}>{nameOf(pool)}</a> },
  {
    title: "Full",
    order: ({ percent = -1 }) => percent,
    cell: (pool) =>
      pool.percent === undefined ? (
        "?"
      ) : (
        <Meter percent={pool.percent} tone={pool.tone} label={`Use of ${nameOf(pool)}`} />
      ),
  },
  sizeColumn("Size", ({ sizeBytes }) => sizeBytes),
  sizeColumn("Used", ({ usedBytes }) => usedBytes),
  sizeColumn("Promised", ({ promisedBytes }) => promisedBytes),
  {
    title: "Overcommit",
    right: true,
    order: ({ overcommitment = -1 }) => overcommitment,
    cell: ({ overcommitment: ratio }) =>
      ratio === undefined ? "?" : ratio > 1 ? <b>{ratio.toFixed(2)}×</b> : `${ratio.toFixed(2)}×`,
  },
  {
    title: "Runs out",
    order: ({ forecast }) =>
      forecast.state === "Filling" ? Date.parse(forecast.fullAt) : forecast.state === "Full" ? 0 : Number.MAX_VALUE,
    cell: ({ runsOut, isShort }) => (isShort ? <Badge tone="warn">{runsOut}</Badge> : runsOut),
  },
];

const USAGE_COLUMNS: Column<Usage>[] = [
  {
    title: "Of request",
    cell: ({ usedBytes, requestedBytes }) =>
      usedBytes === undefined ? (
        "?"
      ) : (
        <Meter
          percent={Math.min((100 * usedBytes) / (requestedBytes || 1), 100)}
          tone="dim"
          label="Used of the request"
        />
      ),
  },
  sizeColumn("Requested", ({ requestedBytes }) => requestedBytes),
  sizeColumn("Used", ({ usedBytes }) => usedBytes),
  sizeColumn("All copies", ({ footprintBytes }) => footprintBytes),
  { ...sizeColumn("Snapshots", ({ snapshotBytes }) => snapshotBytes), cell: snapshotSize },
];

const NAMESPACE_COLUMNS: Column<NamespaceUsage>[] = [
  {
    title: "Namespace",
    order: ({ namespace }) => namespace,
    cell: ({ namespace, unmeasured }) => (
      <>
        {namespace ? <a href={linkTo("capacity", { by: "volume", namespace })}>{namespace}</a> : "No claim"}
        {unmeasured > 0 && <div class="small">without {unmeasured} whose use is not known</div>}
      </>
    ),
  },
  { title: "Volumes", right: true, order: ({ volumes }) => volumes, cell: ({ volumes }) => volumes },
  ...USAGE_COLUMNS,
];

const VOLUME_COLUMNS: Column<VolumeUsage>[] = [
  { title: "Claim", order: labelOf, cell: (one) => <a href={volumeLink(labelOf(one))}>{labelOf(one)}</a> },
  ...USAGE_COLUMNS,
];

function Forecast({ pool }: { pool: Pool }): JSX.Element {
  const { forecast, runsOut, isShort, history } = pool;
  const words =
    forecast.state === "Unknown"
      ? `No forecast: ${forecast.why}.`
      : forecast.state === "Filling"
        ? `Full ${runsOut}, at ${sizeText(forecast.bytesPerDay)} a day.`
        : { Full: "It is full.", Steady: "Steady: not full within a year." }[forecast.state];
  return (
    <Card
      title={`Pool ${nameOf(pool)}`}
      aside={isShort ? <Badge tone="warn">{words}</Badge> : <span class="small">{words}</span>}
    >
      {history.length > 1 ? (
        <PoolPlot key={nameOf(pool)} pool={pool} label={`Use of ${nameOf(pool)} over time. ${words}`} />
      ) : (
        <Empty icon="capacity" title="No history yet">
          Zea notes a pool's use when it changes. The plot appears with the first such note.
        </Empty>
      )}
    </Card>
  );
}

function Download({ by, namespace = "" }: { by: Grouping; namespace: string | undefined }): JSX.Element {
  const [error, setError] = useState("");
  function save(text: string): void {
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: `zea-${by}s.csv` }).click();
    URL.revokeObjectURL(href);
    setError("");
  }
  const download = (): void =>
    void request(`capacity.csv?${new URLSearchParams({ name: by, namespace })}`).then(save, (cause: unknown) =>
      setError(messageOf(cause)),
    );
  return (
    <span class="buttons">
      <span role="alert">{error}</span>
      <button type="button" onClick={download}>
        Download CSV
      </button>
    </span>
  );
}

function Tables({ report, route: { name, query } }: { report: Capacity; route: Route }): JSX.Element {
  const groupings: Grouping[] = useLive().pulse?.team ? ["volume", "namespace"] : ["pool", "namespace", "volume"];
  const by = groupings.find((one) => one === query.by) ?? groupings[0] ?? "volume";
  const page = name ? `capacity/${name}` : "capacity";
  const common = {
    label: TITLES[by],
    query,
    onChange: (more: Query) => replaceRoute(linkTo(page, { ...query, ...more })),
    empty: <Empty icon="capacity" title={`No ${by} was seen`} />,
  };
  const isWanted = ({ namespace }: VolumeUsage): boolean => !query.namespace || namespace === query.namespace;
  return (
    <div class="card">
      <header>
        <span class="tabs">
          {groupings.map((one) => (
            <a key={one} href={linkTo(page, { by: one })} aria-current={one === by ? "true" : undefined}>
              {TITLES[one]}
              {one === by && query.namespace && ` of ${query.namespace}`}
            </a>
          ))}
        </span>
        <Download by={by} namespace={query.namespace} />
      </header>
      {by === "pool" && (
        <Table {...common} columns={POOL_COLUMNS} rows={report.pools} keyOf={(one) => `${one.kind} ${nameOf(one)}`} />
      )}
      {by === "namespace" && (
        <Table {...common} columns={NAMESPACE_COLUMNS} rows={report.namespaces} keyOf={(one) => one.namespace} />
      )}
      {by === "volume" && (
        <Table {...common} columns={VOLUME_COLUMNS} rows={report.volumes} keep={isWanted} keyOf={(one) => one.name} />
      )}
    </div>
  );
}

export function CapacityPage(route: Route): JSX.Element {
  return (
    <>
      <Heading title="Capacity" />
      <Loading view={useView<Capacity>("capacity")}>
        {(report) => {
          const { pools, nodeLoss, unseen } = report;
          const pool =
            pools.find((one) => nameOf(one) === route.name) ?? pools.find(({ isShort }) => isShort) ?? pools[0];
          return (
            <>
              <NotSeen unseen={unseen} />
              {pool && (
                <>
                  <Notice
                    tone={!nodeLoss ? "dim" : nodeLoss.fits ? "good" : "warn"}
                    title="If the largest node is lost"
                  >
                    {nodeLoss?.text ?? "Not known, since not all could be seen."}
                  </Notice>
                  <Forecast pool={pool} />
                </>
              )}
              <Tables report={report} route={route} />
              <p class="small">
                A volume's use is that of one copy, and ~ marks an estimate.
                {pool && " A pool has promised the sizes of all its replicas. Pick one to see its plot."}
              </p>
            </>
          );
        }}
      </Loading>
    </>
  );
}
