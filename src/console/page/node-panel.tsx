/** The picked node: what its loss would do, and what is wrong with it. */
import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { Consequence } from "../../diagnose/outage.ts";
import type { NodeDetail } from "../views/nodes.ts";
import { Actions, type Field, type Offer } from "./actions.tsx";
import { Icon } from "./icons.tsx";
import type { Loaded } from "./live.ts";
import { Badge, Command, Few, Loading, NodeState, Notice, NotSeen } from "./parts.tsx";
import { linkTo, volumeLink } from "./route.ts";
import { Causes } from "./why.tsx";

const TONES = { safe: "good", harm: "bad", unknown: "dim" } as const;

function Consequences({ title, all }: { title: "Pods" | "Volumes"; all: Consequence[] }): JSX.Element | null {
  if (all.length === 0) return null;
  return (
    <div>
      <h4>{title}</h4>
      <Few items={all} limit={5}>
        {({ name, effect, tone, why }) => (
          <li key={name} class="stack tight">
            <div class="spread">
              {title === "Volumes" ? <a href={volumeLink(name)}>{name}</a> : <b>{name}</b>}
              <Badge tone={tone}>{effect}</Badge>
            </div>
            <span class="small">{why}</span>
          </li>
        )}
      </Few>
    </div>
  );
}

const LOCAL_VOLUMES: Field = {
  name: "local",
  label: "Local volumes",
  choices: [
    ["move", "Move them, which restarts their pods"],
    ["", "Leave them on the node"],
  ],
};

function offersFor(node: string, { state, hasSatellite, hasLocalVolumes }: NodeDetail): Offer[] {
  const common = { subject: node, given: { node } };
  const evacuate: Offer = { ...common, action: "evacuate", verb: "Evacuate" };
  if (!hasSatellite) return hasLocalVolumes ? [{ ...evacuate, given: { node, local: "move" } }] : [];
  if (state === "Evacuating" || state === "Evicted") return [{ ...common, action: "restoreNode", verb: "Restore" }];
  return [{ ...evacuate, fields: hasLocalVolumes ? [LOCAL_VOLUMES] : [] }];
}

export function NodePanel({ name, view }: { name: string; view: Loaded<NodeDetail> }): JSX.Element {
  const heading = useRef<HTMLHeadingElement>(null);
  useEffect(() => heading.current?.focus(), []);
  const { data } = view;
  const offers = data ? offersFor(name, data) : [];
  return (
    <section class="card panel" aria-label={`Node ${name}`}>
      <header>
        <h2 ref={heading} tabIndex={-1}>
          {name} {data && <NodeState state={data.state} />}
        </h2>
        <a class="button quiet" href={linkTo("map")}>
          <Icon name="close" label="Close" />
        </a>
      </header>
      <div class="stack body">
        <Loading view={view}>
          {({ outage, why, afterLoss }) => (
            <>
              <Causes causes={why.causes.filter(({ blocking }) => blocking)} />
              <NotSeen unseen={why.unseen} />
              <h3>If it went down now</h3>
              <Notice tone={TONES[outage.verdict]} title={outage.summary} />
              <Consequences title="Pods" all={outage.pods} />
              <Consequences title="Volumes" all={outage.volumes} />
              <Command text={outage.command} />
              {afterLoss && (
                <>
                  <h3>If it stayed down</h3>
                  <p>{afterLoss}</p>
                </>
              )}
              {offers.length > 0 && <Actions offers={offers} />}
              <Causes causes={why.causes.filter(({ blocking }) => !blocking)} />
            </>
          )}
        </Loading>
      </div>
    </section>
  );
}
