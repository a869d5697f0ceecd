/** Trouble first, then work under way, each with its next step. */
import type { JSX } from "preact";
import { STATE_TONES } from "../../diagnose/tones.ts";
import { plural, sizeText } from "../../diagnose/words.ts";
import { counted } from "../../runtime/model/words.ts";
import type { Overview } from "../views/overview.ts";
import { Actions, JobProgress, type Offer } from "./actions.tsx";
import { Icon } from "./icons.tsx";
import { isCurrent, useLive, useView } from "./live.ts";
import { Badge, Card, Command, Empty, Few, Heading, Loading, Meter, NotSeen, Prose, Time } from "./parts.tsx";
import { linkTo, nodeLink, volumeLink } from "./route.ts";

const LINKS: Record<string, (name: string) => string> = {
  node: nodeLink,
  volume: volumeLink,
  claim: volumeLink,
  PersistentVolume: volumeLink,
  schedule: () => linkTo("protection"),
  pool: (name) => nodeLink(name.split("/")[0] ?? ""),
  "device class": (name) => nodeLink(name.split("/")[0] ?? ""),
};

function Subjects({ kind, names, count }: { kind: string; names: string[]; count: number }): JSX.Element {
  const link = LINKS[kind];
  return (
    <span class="subjects">
      {count > 1 ? `${count} ${plural(kind)}: ` : `${kind} `}
      {names.map((name, at) => [
        at > 0 && ", ",
        link ? (
          <a key={name} href={link(name)}>
            {name}
          </a>
        ) : (
          name
        ),
      ])}
      {count > names.length && `, and ${count - names.length} more`}
    </span>
  );
}

function Verdict({ isPartial, errors, warnings, unseen, nodes, volumes }: Overview): JSX.Element {
  const found = [errors && counted(errors, "error"), warnings && counted(warnings, "warning")].filter(Boolean);
  const words =
    found.join(", ") || (isPartial ? "Reading the volumes" : unseen.length > 0 ? "Health unknown" : "Healthy");
  const isLive = isCurrent(useLive());
  const tone = !isLive ? "dim" : errors ? "bad" : warnings ? "warn" : unseen.length > 0 ? "dim" : "good";
  const states = Object.entries(STATE_TONES).flatMap(([state, tone]) => {
    const count = volumes?.states[state as keyof typeof STATE_TONES];
    return count ? [{ state, tone, count }] : [];
  });
  return (
    <div class="tiles">
      <div class={`tile verdict ${tone}`} role="status">
        <span class="small">{isLive ? "Storage" : "Storage, when last seen"}</span>
        <strong>
          <Icon name={isPartial && tone === "dim" ? "work" : tone} />
          {words}
        </strong>
      </div>
      {nodes.total > 0 && (
        <div class="tile">
          <a class="small" href={linkTo("map")}>
            Nodes
          </a>
          <strong>
            {nodes.up ?? nodes.total} {nodes.up !== undefined && <small>of {nodes.total} up</small>}
          </strong>
        </div>
      )}
      <div class="tile wide">
        <a class="small" href={linkTo("volumes")}>
          Volumes
        </a>
        <div class="buttons">
          <strong>{volumes?.total.toLocaleString("en") ?? (isPartial ? "…" : "?")}</strong>
          {states.map(({ state, tone, count }) => (
            <a key={state} href={linkTo("volumes", { state })}>
              <Badge tone={tone}>{`${count} ${state}`}</Badge>
            </a>
          ))}
        </div>
      </div>
    </div>
  );
}

function Trouble({ isPartial, problems, moreProblems, unseen }: Overview): JSX.Element {
  const isLive = isCurrent(useLive());
  const doubt = !isLive
    ? "None when last seen"
    : isPartial
      ? "None so far"
      : unseen.length > 0 && "None in what could be seen";
  return (
    <Card title="Trouble">
      {problems.length === 0 && <Empty icon={doubt ? "dim" : "good"} title={doubt || "Nothing needs you"} />}
      <ul class="rows">
        {problems.map((one) => (
          <li key={`${one.kind} ${one.message}`} class={`entry ${one.severity === "error" ? "bad" : "warn"}`}>
            <Icon name={one.severity === "error" ? "bad" : "warn"} label={`${one.severity}:`} />
            <div class="stack tight">
              <div class="spread wraps">
                <Subjects {...one} />
                <span class="tag">{one.reason}</span>
              </div>
              <Prose text={one.detail ? `${one.message}: ${one.detail}` : one.message} />
              {one.remedy && (
                <p class="small">
                  <b>Next:</b> <Prose text={one.remedy} />
                </p>
              )}
              {one.command && <Command text={one.command} />}
            </div>
          </li>
        ))}
        {moreProblems > 0 && (
          <li>
            <Prose text={`${counted(moreProblems, "more problem")}: see \`zea status --all\``} />
          </li>
        )}
      </ul>
    </Card>
  );
}

const NEXT_STEPS: Record<Overview["activities"][number]["kind"], string> = {
  Rollout: "It goes on by itself, while every volume keeps its quorum. You can pause it.",
  Removal: "Wait until the node has left. To call it off, pick the node on the map.",
  Repair: "The operator carries it out by itself. A volume's page says what it waits for.",
  Volume: "It goes on by itself, and the volume's page follows it.",
  Images: "Set it when you are ready to upgrade. There is no way back from that.",
  TLS: "A switch to TLS goes on by itself. Ports that you have left open stay open until you change that setting.",
};

function Work({ isPartial, activities, resyncs, rollout }: Overview): JSX.Element {
  const jobs = useLive().pulse?.jobs.filter(({ state }) => state === "running") ?? [];
  const offer: Offer | undefined = rollout && {
    ...(rollout.paused ? { action: "resume", verb: "Resume rollouts" } : { action: "pause", verb: "Pause rollouts" }),
    subject: `of ${rollout.cluster}`,
    given: { cluster: rollout.cluster },
  };
  return (
    <Card title="Under way" aside={offer && !isPartial && <Actions offers={[offer]} />}>
      {activities.length + resyncs.count + jobs.length === 0 && (
        <p class="calm">
          {isPartial
            ? "Nothing so far."
            : rollout?.paused
              ? "Rollouts are paused. Nothing else is going on."
              : rollout
                ? "No rollout, repair or removal is going on."
                : "No resync or action is under way."}
        </p>
      )}
      <ul class="rows">
        {activities.map(({ kind, message }) => (
          <li key={`${kind} ${message}`} class="entry">
            <Icon name="work" />
            <div class="stack tight">
              <span class="subjects">{kind}</span>
              <Prose text={message} />
              <p class="small">
                <b>Next:</b>{" "}
                <Prose
                  text={kind === "Rollout" && rollout?.paused ? "Resume it when you are ready." : NEXT_STEPS[kind]}
                />
              </p>
            </div>
          </li>
        ))}
        {resyncs.first.map(({ volume, node, percent }) => (
          <li key={`${volume} ${node}`} class="entry">
            <Icon name="work" />
            <div class="stack tight">
              <span class="subjects">
                Resync of <a href={volumeLink(volume)}>{volume}</a> to {node}
              </span>
              <Meter percent={percent} tone="dim" label={`Resync of ${volume}`} />
            </div>
          </li>
        ))}
        {resyncs.count > resyncs.first.length && (
          <li>
            <a href={linkTo("volumes")}>And {resyncs.count - resyncs.first.length} more resyncs</a>
          </li>
        )}
        {jobs.map((job) => (
          <li key={job.id}>
            <JobProgress job={{ ...job, lines: job.lines.slice(-1) }} />
          </li>
        ))}
      </ul>
    </Card>
  );
}

function Finished(): JSX.Element | null {
  const jobs = useLive().pulse?.jobs.filter(({ state }) => state !== "running") ?? [];
  if (jobs.length === 0) return null;
  return (
    <Card title="Your last actions">
      <Few items={jobs} limit={1}>
        {(job) => (
          <li key={job.id}>
            <JobProgress job={{ ...job, lines: job.lines.slice(-3) }} />
          </li>
        )}
      </Few>
    </Card>
  );
}

function Pools({ pools, orphans }: Overview): JSX.Element {
  return (
    <Card title="Fullest pools">
      {pools.length === 0 && <p class="calm">No pool was seen.</p>}
      <ul class="rows">
        {pools.map(({ node, name, kind, percent, tone, totalBytes, problem, runsOut }) => (
          <li key={`${node} ${kind} ${name}`} class="stack tight">
            <div class="spread">
              <a href={nodeLink(node)}>{`${node}/${name}`}</a>
              <span class="small">{totalBytes ? sizeText(totalBytes) : ""}</span>
            </div>
            {percent === undefined ? (
              <span class="small">{problem ? "not usable" : "not known"}</span>
            ) : (
              <Meter percent={percent} tone={tone} label={`Use of ${node}/${name}`} />
            )}
            {runsOut && (
              <a class="forecast" href={linkTo(`capacity/${node}/${name}`)}>
                <Badge tone="warn">Full {runsOut}</Badge>
              </a>
            )}
          </li>
        ))}
        {orphans && orphans.count > 0 && (
          <li class="stack tight">
            {counted(orphans.count, "orphan")}, {sizeText(orphans.sizeBytes)}
            <Command text={orphans.command} />
          </li>
        )}
      </ul>
    </Card>
  );
}

type Shown = Pick<Overview["changes"][number], "at" | "tone" | "text"> & Partial<Overview["changes"][number]>;

export function Changes({ changes }: { changes: Shown[] }): JSX.Element {
  return (
    <Card title="Recent changes">
      {changes.length === 0 && <p class="calm">Changes of state appear here while the console is open.</p>}
      <Few items={changes} limit={8}>
        {({ at, tone, text, kind, names, count = 1 }) => (
          <li key={`${at} ${kind} ${text}`} class={`entry ${tone}`}>
            <Icon name={tone === "dim" ? "arrow" : tone} />
            <div class="spread">
              <div class="stack tight">
                <b>{text}</b>
                {kind && names && (
                  <span class="small">
                    <Subjects kind={kind} names={names} count={count} />
                  </span>
                )}
              </div>
              <span class="small">
                <Time at={at} />
              </span>
            </div>
          </li>
        )}
      </Few>
    </Card>
  );
}

export function OverviewPage(): JSX.Element {
  const view = useView<Overview>("overview");
  const team = useLive().pulse?.team;
  const version = view.data?.linstorVersion;
  return (
    <>
      <Heading title="Overview">{version && <span class="tag">LINSTOR {version}</span>}</Heading>
      <Loading view={view}>
        {(data) => (
          <>
            <Verdict {...data} />
            {!data.isPartial && <NotSeen unseen={data.unseen} />}
            <div class="columns">
              <div class="stack wide">
                <Trouble {...data} />
                <Work {...data} />
                <Finished />
              </div>
              <div class="stack wide">
                {!team && <Pools {...data} />}
                <Changes changes={data.changes} />
              </div>
            </div>
          </>
        )}
      </Loading>
    </>
  );
}
