import { explain } from "../../diagnose/why/explain.ts";
import type { Subject } from "../../diagnose/why/facts.ts";
import { gather } from "../../diagnose/why/gather.ts";
import { shellWord } from "../../runtime/model/words.ts";
import type { Host } from "../host.ts";
import type { Look } from "../look.ts";

/** The answer of `zea why`. LINSTOR's part of it is taken from the look. */
export async function whyOf({ source, timeoutMs, typed, team }: Host, { state }: Look, subject: Subject) {
  const { causes, ...answer } = explain(await gather(source, subject, timeoutMs, team ? undefined : state));
  const line = (words: string[]): string => typed(words.map(shellWord).join(" "));
  const { name, namespace } = subject;
  return {
    ...answer,
    command: line(["zea", "why", ...(namespace ? ["pvc", name, "-n", namespace] : ["node", name])]),
    causes: causes.map(({ steps, ...cause }) => ({
      ...cause,
      commands: steps.map(({ run, warning }) => ({ command: line(run), warning })),
    })),
  };
}

export type Why = Awaited<ReturnType<typeof whyOf>>;
