/** Schedules, and which claims have no recent backup. */
import type { JSX } from "preact";
import type { ClaimProtection } from "../../diagnose/protection.ts";
import type { ScheduleEntry } from "../../diagnose/status/schedules.ts";
import { counted } from "../../runtime/model/words.ts";
import type { ProtectionView } from "../views/protection.ts";
import { useView } from "./live.ts";
import { Badge, Card, Empty, Heading, Loading, Notice, NotSeen, Prose, Time } from "./parts.tsx";
import { linkTo, type Query, type Route, replaceRoute, volumeLink } from "./route.ts";
import { type Column, Table } from "./table.tsx";

const TONES = { Failing: "bad", Suspended: "warn", Running: "good", Ready: "good", New: "dim" } as const;

function time<T>(title: string, of: (row: T) => string | undefined): Column<T> {
  return { title, order: (row) => of(row) ?? "", cell: (row) => (of(row) ? <Time at={of(row) ?? ""} dated /> : "–") };
}

const SCHEDULE_COLUMNS: Column<ScheduleEntry>[] = [
  {
    title: "Schedule",
    order: ({ name }) => name,
    cell: ({ name, message }) => (
      <>
        <b>{name}</b>
        {message && (
          <div class="small">
            <Prose text={message} />
          </div>
        )}
      </>
    ),
  },
  { title: "State", cell: ({ state }) => <Badge tone={TONES[state]}>{state}</Badge> },
  { title: "When", cell: ({ schedule, timeZone = "UTC" }) => <code>{`${schedule} ${timeZone}`}</code> },
  { title: "Claims", right: true, cell: ({ claims }) => claims ?? "–" },
  { title: "Snapshots", right: true, cell: ({ snapshots }) => snapshots ?? "–" },
  time("Last success", ({ lastSuccessfulTime }) => lastSuccessfulTime),
  time("Next", ({ nextScheduleTime }) => nextScheduleTime),
];

const CLAIM_COLUMNS: Column<ClaimProtection>[] = [
  { title: "Claim", order: ({ claim }) => claim, cell: ({ claim }) => <a href={volumeLink(claim)}>{claim}</a> },
  { title: "State", order: ({ state }) => state, cell: ({ state, tone }) => <Badge tone={tone}>{state}</Badge> },
  time("Last backup", ({ lastBackup }) => lastBackup),
  time("Last snapshot", ({ lastSnapshot }) => lastSnapshot),
];

export function ProtectionPage({ query }: Route): JSX.Element {
  const change = (more: Query): void => replaceRoute(linkTo("protection", { ...query, ...more }));
  // Both tables keep their order and page in the one address.
  const { schedulesSort, schedulesPage } = query;
  return (
    <>
      <Heading title="Protection" />
      <Loading view={useView<ProtectionView>("protection")}>
        {({ schedules, claims, lacking, recentHours, unseen }) => (
          <>
            <NotSeen unseen={unseen} />
            {lacking > 0 && (
              <Notice
                tone="warn"
                title={`No backup in the last ${recentHours} hours: ${lacking} of ${counted(claims.length, "claim")}`}
              >
                Replicas repeat a mistake at once, and a snapshot lies on the volume's own disks. Only a backup outlives
                them.
              </Notice>
            )}
            {claims.length > 0 && claims.every(({ tone }) => tone === "good") && (
              <Notice tone="good" title={`Every claim has a backup from the last ${recentHours} hours`} />
            )}
            <Card title="Schedules">
              <Table
                label="Schedules"
                columns={SCHEDULE_COLUMNS}
                rows={schedules}
                keyOf={({ name }) => name}
                query={{ sort: schedulesSort, page: schedulesPage }}
                onChange={({ sort = schedulesSort, page }) => change({ schedulesSort: sort, schedulesPage: page })}
                empty={
                  <Empty icon="protection" title="No schedule was seen">
                    A <code>VolumeSchedule</code> snapshots a namespace's claims at set times. Whoever may edit the
                    namespace can create one.
                  </Empty>
                }
              />
            </Card>
            <Card title="Claims">
              <Table
                label="Claims"
                columns={CLAIM_COLUMNS}
                rows={claims}
                keyOf={({ claim }) => claim}
                query={query}
                onChange={change}
                empty={<Empty icon="volumes" title="No bound claim was seen" />}
              />
            </Card>
          </>
        )}
      </Loading>
    </>
  );
}
