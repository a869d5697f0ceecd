/** The buttons of actions, and their dialog: the form, then the dry run and the command, then the progress. */
import { createContext, type JSX } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../../runtime/errors.ts";
import type { ActionName, Denials, DryRun } from "../actions.ts";
import type { Job } from "../jobs.ts";
import { Icon } from "./icons.tsx";
import { useLive, useView } from "./live.ts";
import { Badge, Command, Notice, Prose } from "./parts.tsx";
import { post } from "./request.ts";

/** With `choices`, each a value and its words, it is a menu. */
export type Field = { name: string; label: string; value?: string; hint?: string; choices?: [string, string][] };

export type Offer = {
  action: ActionName;
  /** On the button, such as `Grow`. */
  verb: string;
  subject: string;
  given: Record<string, string>;
  fields?: Field[];
};

/** The dialog belongs to the whole page, so that it stays when its button goes. */
export const OfferContext = createContext<(offer: Offer) => void>(() => {});

export function Actions({ offers, namespace }: { offers: Offer[]; namespace?: string | undefined }): JSX.Element {
  const open = useContext(OfferContext);
  const { data: denials } = useView<Denials>("denials", namespace, true);
  const { link } = useLive();
  const lacking = [...new Set(offers.flatMap(({ action }) => denials?.[action] ?? []))];
  return (
    <div class="actions">
      <div class="buttons">
        {offers.map((offer) => {
          const isDenied = Boolean(denials?.[offer.action].length);
          return (
            <button key={offer.verb} type="button" disabled={isDenied || link !== "up"} onClick={() => open(offer)}>
              {isDenied && <Icon name="lock" label="Not allowed:" />}
              {offer.verb}
            </button>
          );
        })}
      </div>
      {lacking.length > 0 && <p class="small">You lack permission to {lacking.join(", ")}.</p>}
    </div>
  );
}

const JOB_STATES = { running: ["dim", "Under way"], done: ["good", "Done"], failed: ["bad", "Failed"] } as const;

export function JobProgress({ job: { state, command, lines } }: { job: Job }): JSX.Element {
  const [tone, words] = JOB_STATES[state];
  return (
    <div class="stack">
      <div role="status">
        {state === "running" ? (
          <span class="badge dim">
            <Icon name="work" />
            {words}
          </span>
        ) : (
          <Badge tone={tone}>{words}</Badge>
        )}
      </div>
      <Command text={command} />
      {lines.length > 0 && <pre class="output">{lines.join("\n")}</pre>}
    </div>
  );
}

function Input({ field: { name, label, value, hint, choices } }: { field: Field }): JSX.Element {
  const id = `field-${name}`;
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {choices ? (
        <select id={id} name={name}>
          {choices.map(([choice, words]) => (
            <option key={choice} value={choice}>
              {words}
            </option>
          ))}
        </select>
      ) : (
        <input id={id} name={name} defaultValue={value} placeholder={hint} autocomplete="off" spellcheck={false} />
      )}
    </div>
  );
}

type Stage = { isBusy?: boolean; error?: string; asked?: object; dryRun?: DryRun; job?: Job };

export function ActionDialog({ offer, onClose }: { offer: Offer; onClose(): void }): JSX.Element {
  const { action, verb, subject, given, fields = [] } = offer;
  const dialog = useRef<HTMLDialogElement>(null);
  const pending = useRef<AbortController>(null);
  const [{ isBusy, error, asked, dryRun, job }, setStage] = useState<Stage>({});
  const [typed, setTyped] = useState("");
  const { pulse } = useLive();

  /** A dry run holds only for what the form said when it was asked for. */
  function forget(): void {
    pending.current?.abort();
    setStage({});
    setTyped("");
  }

  function tryOut(form?: HTMLFormElement): void {
    forget();
    pending.current = new AbortController();
    const { signal } = pending.current;
    const values = [...new FormData(form)].flatMap(([name, value]) => (value ? [[name, String(value).trim()]] : []));
    const asked = { ...Object.fromEntries(values), ...given, action };
    setStage({ isBusy: true });
    post<DryRun>("dry-run", asked, signal).then(
      (dryRun) => signal.aborted || setStage({ asked, dryRun }),
      (error: unknown) => signal.aborted || setStage({ error: messageOf(error) }),
    );
  }

  function carryOut(): void {
    setStage({ asked, dryRun, isBusy: true });
    post<Job>("jobs", { ...asked, confirm: typed }).then(
      (job) => setStage({ job }),
      (error: unknown) => setStage({ error: messageOf(error) }),
    );
  }

  useEffect(() => {
    dialog.current?.showModal();
    if (fields.length === 0) tryOut();
    return () => pending.current?.abort();
  }, []);

  const mayGo = dryRun?.accepted && !isBusy && typed === (dryRun.confirm ?? "");
  return (
    <dialog ref={dialog} aria-labelledby="dialog-title" onClose={onClose}>
      <h2 id="dialog-title">
        {verb} <span class="subject">{subject}</span>
      </h2>
      {!job && fields.length > 0 && (
        <form
          class="fields"
          onInput={forget}
          onSubmit={(event) => {
            event.preventDefault();
            tryOut(event.currentTarget);
          }}
        >
          {fields.map((field) => (
            <Input key={field.name} field={field} />
          ))}
          <button type="submit" class={dryRun?.accepted ? undefined : "primary"}>
            Show dry run
          </button>
        </form>
      )}
      <div class="stack" aria-live="polite">
        {isBusy && !dryRun && <p class="small">Making a dry run. It changes nothing.</p>}
        {error && (
          <Notice tone="bad" title="That cannot be done">
            <Prose text={error} />
          </Notice>
        )}
        {dryRun && (
          <>
            <h3>
              Dry run <Badge tone={dryRun.accepted ? "good" : "bad"}>{dryRun.accepted ? "Possible" : "Refused"}</Badge>
            </h3>
            <pre class="output">{dryRun.text.trim()}</pre>
            <h3>The same in a terminal</h3>
            <Command text={dryRun.command} />
          </>
        )}
      </div>
      {dryRun?.accepted && dryRun.confirm && (
        <div class="field">
          <label for="confirm">
            This can remove copies of data. To go on, type <code>{dryRun.confirm}</code>
          </label>
          <input
            id="confirm"
            autocomplete="off"
            value={typed}
            onInput={(event) => setTyped(event.currentTarget.value)}
          />
        </div>
      )}
      {job && <JobProgress job={pulse?.jobs.find(({ id }) => id === job.id) ?? job} />}
      <footer class="buttons">
        <button type="button" onClick={() => dialog.current?.close()}>
          {job ? "Close" : "Cancel"}
        </button>
        {!job && (
          <button type="button" class={dryRun?.confirm ? "danger" : "primary"} disabled={!mayGo} onClick={carryOut}>
            {verb}
          </button>
        )}
      </footer>
    </dialog>
  );
}
