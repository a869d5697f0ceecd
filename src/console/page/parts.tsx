/** The pieces that every page is made of. */
import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { Unseen } from "../../cluster/unseen.ts";
import type { VolumeEntry } from "../../cluster/volumes.ts";
import type { NodeStatus } from "../../decide/nodes/availability.ts";
import { NODE_TONES, STATE_TONES, type StateTone } from "../../diagnose/tones.ts";
import { groupBy } from "../../runtime/model/group.ts";
import { Icon, type IconName } from "./icons.tsx";
import { type Loaded, useLive } from "./live.ts";

export type Children = { children?: ComponentChildren };

export function Badge({ tone, children }: { tone: StateTone } & Children): JSX.Element {
  return (
    <span class={`badge ${tone}`}>
      <Icon name={tone} />
      {children}
    </span>
  );
}

export function VolumeState({ state, syncPercent }: Pick<VolumeEntry, "state" | "syncPercent">): JSX.Element {
  const text = syncPercent === undefined ? state : `${state} ${Math.floor(syncPercent)}%`;
  return <Badge tone={STATE_TONES[state]}>{text}</Badge>;
}

export function NodeState({ state }: { state: NodeStatus }): JSX.Element {
  return <Badge tone={NODE_TONES[state] ?? "bad"}>{state}</Badge>;
}

export function Meter({ percent, tone, label }: { percent: number; tone: StateTone; label: string }): JSX.Element {
  return (
    <span class={`meter ${tone}`}>
      <progress max={100} value={percent} aria-label={label} />
      <span class="figure">
        {tone !== "good" && tone !== "dim" && <Icon name={tone} />}
        {Math.floor(percent)}%
      </span>
    </span>
  );
}

type CardProps = { title: string; tone?: StateTone | undefined; aside?: ComponentChildren } & Children;

export function Card({ title, tone, aside, children }: CardProps): JSX.Element {
  return (
    <section class={tone ? `card toned ${tone}` : "card"} aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

export function Heading({
  title,
  lead,
  children,
}: { title: string; lead?: ComponentChildren } & Children): JSX.Element {
  return (
    <header class="heading">
      <div>
        <h1>{title}</h1>
        {lead && <div class="lead">{lead}</div>}
      </div>
      {children}
    </header>
  );
}

/** A message of Zea's, in which commands stand between backticks. */
export function Prose({ text }: { text: string }): JSX.Element {
  return (
    <span class="prose">
      {text.split(/`([^`]*)`/).map((part, at) => (at % 2 ? <code key={at}>{part}</code> : part))}
    </span>
  );
}

/** These only lead to the cluster. */
const CONNECTION_FLAG = /^'?--(kubeconfig|context|kube-context|cluster|server|user|as|zea-namespace|linstor-url)=/;

export function Command({ text }: { text: string }): JSX.Element {
  const [copied, setCopied] = useState(false);
  const copy = (): void => void navigator.clipboard.writeText(text).then(() => setCopied(true));
  return (
    <div class="command">
      <code>
        {text.split(" ").map((word, at) => [
          at > 0 && " ",
          <span key={at} class={CONNECTION_FLAG.test(word) ? "soft" : undefined}>
            {word}
          </span>,
        ])}
      </code>
      <button type="button" class="quiet" title="Copy" onClick={copy} onBlur={() => setCopied(false)}>
        <Icon name={copied ? "good" : "copy"} label={copied ? "Copied" : "Copy the command"} />
      </button>
    </div>
  );
}

type NoticeProps = { tone: StateTone; icon?: IconName; title: string } & Children;

export function Notice({ tone, icon = tone, title, children }: NoticeProps): JSX.Element {
  return (
    <div class={`notice ${tone}`}>
      <Icon name={icon} />
      <div>
        <strong>{title}</strong>
        {children && <div>{children}</div>}
      </div>
    </div>
  );
}

export function Empty({ icon, title, children }: { icon: IconName; title: string } & Children): JSX.Element {
  return (
    <div class="empty">
      <Icon name={icon} />
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

/** So that nothing unread passes for healthy, or for absent. */
export function NotSeen({ unseen }: { unseen: Unseen[] }): JSX.Element {
  const groups = groupBy(unseen, ({ cause, why }) => (cause === "forbidden" ? "Permission is missing." : why));
  return (
    <>
      {[...groups].map(([why, group]) => (
        <Notice key={why} tone="dim" title={`Could not see ${[...new Set(group.map(({ what }) => what))].join(", ")}`}>
          <Prose text={why} />
        </Notice>
      ))}
    </>
  );
}

export function Loading<T>({ view, children }: { view: Loaded<T>; children(data: T): ComponentChildren }): JSX.Element {
  const { link, pulse } = useLive();
  const { data, error } = view;
  const isStuck = link !== "up" || pulse?.error !== undefined;
  return (
    <>
      {error && !(data && isStuck) && (
        <Notice tone="bad" title={data ? "This is out of date" : "This cannot be shown"}>
          <Prose text={error} />
        </Notice>
      )}
      {data && children(data)}
      {!data && !error && (
        <Empty icon={isStuck ? "dim" : "work"} title={isStuck ? "Nothing was read yet" : "Reading the cluster"} />
      )}
    </>
  );
}

export function timeText(at: string, dated = false): string {
  const date = new Date(at);
  const isToday = !dated && date.toDateString() === new Date().toDateString();
  const style = isToday ? ({ timeStyle: "medium" } as const) : ({ dateStyle: "medium", timeStyle: "short" } as const);
  return at ? date.toLocaleString([], { ...style, hourCycle: "h23" }) : "?";
}

/** Today's has no date, unless it is `dated`. */
export function Time({ at, dated }: { at: string; dated?: boolean }): JSX.Element {
  return <time dateTime={at}>{timeText(at, dated)}</time>;
}

/** The first `limit` of `items`, and a button for more. */
export function Few<T>({
  items,
  limit,
  children,
}: {
  items: T[];
  limit: number;
  children(item: T): JSX.Element;
}): JSX.Element {
  const [shown, setShown] = useState(limit);
  return (
    <ul class="rows">
      {items.slice(0, shown).map(children)}
      {items.length > shown && (
        <li>
          <button type="button" onClick={() => setShown(shown + 100)}>
            Show more ({items.length - shown})
          </button>
        </li>
      )}
    </ul>
  );
}
