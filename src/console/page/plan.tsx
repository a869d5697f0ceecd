/** `zea plan`, for a manifest that is pasted. */
import type { JSX } from "preact";
import { useRef, useState } from "preact/hooks";
import { messageOf } from "../../runtime/errors.ts";
import type { DrawnPlan } from "../host.ts";
import { Card, Empty, Heading, Notice, NotSeen, Prose } from "./parts.tsx";
import { post } from "./request.ts";

const EXAMPLE = `apiVersion: piraeus.io/v1
kind: LinstorSatelliteConfiguration
metadata:
  name: more-disks
spec:
  storagePools:
    - name: fast
      lvmThinPool: {}
      source:
        hostDevices: [/dev/sdb]`;

/** It outlasts a visit to another page, but is stored nowhere: a manifest may hold a Secret. */
let draft = "";

type Outcome = { isBusy?: boolean; error?: string; drawn?: DrawnPlan };

/** Its indent and mark stand apart, so that a long line wraps beside them. */
function Line({ spans }: { spans: DrawnPlan["sections"][number]["lines"][number] }): JSX.Element {
  const start = spans.findIndex(({ text }) => /[^\s+~!-]/.test(text));
  const drawn = spans.map(({ text, tone }, at) => (
    <span key={at} class={tone}>
      {text}
    </span>
  ));
  return (
    <div>
      <span class="mark">{drawn.slice(0, start)}</span>
      <span>{drawn.slice(start)}</span>
    </div>
  );
}

function Result({ plan, sections }: DrawnPlan): JSX.Element {
  const summary = sections.at(-1)?.lines.flat() ?? [];
  const isRefused = plan.findings.some(({ severity }) => severity === "error");
  const tone =
    isRefused || plan.formats.length > 0 ? "bad" : plan.changes ? "warn" : plan.unseen.length ? "dim" : "good";
  return (
    <>
      <Notice tone={tone} title={summary.map(({ text }) => text).join("")} />
      <NotSeen unseen={plan.unseen} />
      {sections.slice(0, -1).map(({ title, isDire, lines }, index) => (
        <Card
          key={index}
          tone={isDire ? "bad" : undefined}
          title={title || (index === 0 && plan.findings.length > 0 ? "In the manifest" : "Notes")}
        >
          <div class="lines">
            {lines.map((spans, row) => (
              <Line key={row} spans={spans} />
            ))}
          </div>
        </Card>
      ))}
    </>
  );
}

export function PlanPage(): JSX.Element {
  const [manifest, setManifest] = useState(draft);
  const [{ isBusy, error, drawn }, setOutcome] = useState<Outcome>({});
  const pending = useRef<AbortController>(null);

  function edit(text: string): void {
    pending.current?.abort();
    draft = text;
    setManifest(text);
    setOutcome({});
  }

  function submit(event: Event): void {
    event.preventDefault();
    pending.current?.abort();
    pending.current = new AbortController();
    const { signal } = pending.current;
    setOutcome({ isBusy: true });
    post<DrawnPlan>("plan", manifest, signal).then(
      (drawn) => signal.aborted || setOutcome({ drawn }),
      (error: unknown) => signal.aborted || setOutcome({ error: messageOf(error) }),
    );
  }

  return (
    <>
      <Heading
        title="Plan"
        lead={<Prose text="See what applying a manifest would do, as with `zea plan -f`. Nothing is applied." />}
      />
      <div class="columns plan">
        <form class="stack" onSubmit={submit}>
          <div class="field">
            <label for="manifest">Manifest, in YAML or JSON</label>
            <textarea
              id="manifest"
              rows={18}
              spellcheck={false}
              placeholder={EXAMPLE}
              value={manifest}
              onInput={(event) => edit(event.currentTarget.value)}
              onKeyDown={(event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event)}
            />
          </div>
          <div class="buttons">
            <button type="submit" class="primary" disabled={!manifest.trim()}>
              Show plan
            </button>
            {!manifest && (
              <button type="button" onClick={() => edit(EXAMPLE)}>
                Use the example
              </button>
            )}
          </div>
        </form>
        <div class="stack wide" aria-live="polite">
          {error && (
            <Notice tone="bad" title="No plan could be made">
              <Prose text={error} />
            </Notice>
          )}
          {drawn && <Result {...drawn} />}
          {!drawn && !error && (
            <Empty icon={isBusy ? "work" : "plan"} title={isBusy ? "Planning" : "No plan yet"}>
              It will list the disks that are formatted, the pods that restart, and the volumes that notice.
            </Empty>
          )}
        </div>
      </div>
    </>
  );
}
