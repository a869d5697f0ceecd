/** The answer of `zea why`: its chain as a tree, and its causes. */
import type { JSX } from "preact";
import type { Link } from "../../diagnose/why/chain.ts";
import { some } from "../../runtime/model/words.ts";
import type { Why } from "../views/why.ts";
import { Icon } from "./icons.tsx";
import { Command, Notice, Prose } from "./parts.tsx";
import { nodeLink } from "./route.ts";

/** Links of these kinds have a node's name. */
const ON_NODE = ["replica", "node", "attachment"];

/** `links` are siblings, each followed by what hangs from it. */
export function Chain({ links, toMap }: { links: Link[]; toMap: boolean }): JSX.Element {
  const starts = links.flatMap(({ depth }, at) => (links.slice(0, at).some((one) => one.depth < depth) ? [] : at));
  return (
    <ul>
      {starts.map((start, index) => {
        const [link, ...below] = links.slice(start, starts[index + 1]);
        if (!link) return null;
        const { kind, name, state, ok } = link;
        const [tone, words] =
          ok === null
            ? (["dim", "not known"] as const)
            : ok
              ? (["good", "well"] as const)
              : (["bad", "in trouble"] as const);
        return (
          <li key={`${kind} ${name}`}>
            <div class={`link ${tone}`}>
              <span class="kind">
                <Icon name={tone} label={`${words}:`} />
                {kind}
              </span>
              {toMap && ON_NODE.includes(kind) ? <a href={nodeLink(name)}>{name}</a> : <strong>{name}</strong>}
              <span class="small">{state}</span>
            </div>
            {below.length > 0 && <Chain links={below} toMap={toMap} />}
          </li>
        );
      })}
    </ul>
  );
}

export function Causes({ causes }: Pick<Why, "causes">): JSX.Element {
  return (
    <>
      {causes.map(({ reason, object, message, effects, remedy, commands, blocking }) => (
        <Notice
          key={`${reason} ${object}`}
          tone={blocking ? "bad" : "warn"}
          title={`${blocking ? "Cause" : "Not blocking"}: ${reason}`}
        >
          <div class="stack">
            <Prose text={message} />
            {effects.length > 0 && <Prose text={some(effects, "\n", 3)} />}
            <p>
              <b>Remedy:</b> <Prose text={remedy} />
            </p>
            {commands.map(({ command, warning }) => (
              <div key={command}>
                {warning && (
                  <p class="caution">
                    <Icon name="warn" label="Warning:" /> {warning}
                  </p>
                )}
                <Command text={command} />
              </div>
            ))}
          </div>
        </Notice>
      ))}
    </>
  );
}
