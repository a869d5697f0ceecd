/** `zea why`: its arguments, and its screen. */
import type { Command } from "commander";
import type { Cause } from "../../diagnose/why/cause.ts";
import type { Link } from "../../diagnose/why/chain.ts";
import { type Answer, explain } from "../../diagnose/why/explain.ts";
import { NOUN, type Subject } from "../../diagnose/why/facts.ts";
import { gather } from "../../diagnose/why/gather.ts";
import { isDnsSubdomain } from "../../kube/model/labels.ts";
import { shellWord, some } from "../../runtime/model/words.ts";
import { connected } from "../connection.ts";
import { accessOf } from "../connection-flags.ts";
import { namespaceName } from "../namespace.ts";
import { commandForCluster } from "../suggested-command.ts";
import { type DiagnoseFlags, present, withDiagnoseFlags } from "./command.ts";
import { showOutage } from "./outage.ts";
import { type Screen, toned } from "./screen.ts";

type Flags = DiagnoseFlags & { ifDown?: boolean };

const SPELLINGS: [RegExp, Subject["kind"]][] = [
  [/^(po|pods?)$/i, "Pod"],
  [/^(pvcs?|persistentvolumeclaims?|claims?)$/i, "PersistentVolumeClaim"],
  [/^(no|nodes?)$/i, "Node"],
];
/** Further causes appear only in the JSON. */
const MAX_CAUSES = 4;

function subjectOf(first: string, second: string | undefined): Subject {
  const [word = "", name, ...rest] = [...first.split("/"), ...(second === undefined ? [] : [second])];
  const kind = SPELLINGS.find(([spelling]) => spelling.test(word))?.[1];
  if (!kind || !name || rest.length > 0) throw new Error("ask about one object: pod NAME, pvc NAME or node NAME");
  if (!isDnsSubdomain(name)) throw new Error(`${JSON.stringify(name)} cannot be the name of a ${NOUN[kind]}`);
  return { kind, name };
}

function reportOf({ causes, ...answer }: Answer, flags: Flags) {
  const shown = ({ steps, ...cause }: Cause) => ({
    ...cause,
    commands: steps.map(({ run, warning }) => ({
      command: commandForCluster(run.map(shellWord).join(" "), flags),
      warning,
    })),
  });
  return { ...answer, causes: causes.map(shown) };
}

type Report = ReturnType<typeof reportOf>;

function drawLink(screen: Screen, { depth, kind, name, state, ok }: Link): void {
  const mark = ok === null ? toned("warn", "? ") : ok ? toned("good", "✓ ") : toned("bad", "✗ ");
  const head = [mark, "  ".repeat(depth), toned("dim", `${kind} `), `${name}  `];
  const tone = ok === false ? "bad" : "dim";
  if (2 * depth + kind.length + name.length + 25 <= screen.width) screen.paragraph(state, { lead: head, tone });
  else screen.line(head).paragraph(state, { lead: "  ".repeat(depth + 2), tone });
}

function drawCause(screen: Screen, cause: Report["causes"][number], title: string): void {
  const label = (text: string) => ({ lead: toned("dim", `  ${text.padEnd(8)}`) });
  screen.gap().line(toned(cause.blocking ? "bad" : "warn", `${title}: ${cause.reason}`));
  screen.paragraph(cause.message, { lead: "  " });
  if (cause.effects.length > 0) screen.paragraph(some(cause.effects, "\n", 3), label("Effect"));
  screen.paragraph(cause.remedy, label("Remedy"));
  for (const { command, warning } of cause.commands) {
    if (warning) screen.paragraph(warning, { lead: toned("bad", "  ! "), tone: "bad" });
    screen.command(command, "    ");
  }
}

function draw(screen: Screen, { subject, verdict, chain, causes, onlyCopies = [] }: Report): void {
  for (const link of chain) drawLink(screen, link);
  const what = `${NOUN[subject.kind]} ${subject.name}`;
  if (onlyCopies.length > 0) screen.gap().line(toned("warn", "No other node is known to have a good copy of:"));
  for (const { kind, name, claim } of onlyCopies)
    screen.paragraph(`${kind} ${name}${claim ? ` (claim ${claim})` : ""}`, { lead: "  " });
  if (verdict === "healthy") screen.gap().paragraph(`Nothing is wrong with the storage of ${what}.`, { tone: "good" });
  if (verdict === "unknown")
    screen.gap().paragraph(`Cannot tell whether the storage of ${what} is healthy.`, { tone: "warn" });
  for (const [index, cause] of causes.slice(0, MAX_CAUSES).entries()) {
    drawCause(screen, cause, cause.blocking ? (index === 0 ? "Cause" : "Also") : "Not blocking");
  }
  const more = causes.slice(MAX_CAUSES).map(({ reason, object }) => `${reason} (${object})`);
  if (more.length > 0) screen.gap().paragraph(`With -o json there is more: ${some(more)}`);
}

async function why(first: string, second: string | undefined, flags: Flags): Promise<void> {
  const subject = subjectOf(first, second);
  if (subject.kind !== "Node") {
    subject.namespace = flags.namespace ?? (await accessOf(flags, process.env)).access.namespace ?? "default";
  }
  const { namespace: _, zeaNamespace, ...rest } = flags;
  const own = { ...rest, ...(zeaNamespace && { namespace: zeaNamespace }) };
  if (flags.ifDown) return showOutage(subject, own);
  const facts = await connected(own, (source) => gather(source, subject, flags.requestTimeout));
  const report = reportOf(explain(facts), own);
  present(own, report, report.causes.length > 0, (screen) => draw(screen, report));
}

export function defineWhy(program: Command): void {
  const command = program
    .command("why")
    .summary("say why a pod, claim or node is stuck, and what mends it")
    .description("Follow a pod, claim or node down to its disks, and name the cause of its trouble and the remedy.")
    .argument("<kind>", "what it is, or KIND/NAME")
    .argument("[name]", "its name")
    .option("--zea-namespace <name>", "where Zea runs; default: where it is found running", namespaceName)
    .option("--if-down", "for a node: show what would happen if it went down now")
    .addHelpText("after", "\nExit codes: 0 healthy, 1 could not run, 2 a cause was found, 3 not all could be seen.");
  // For completion only: `choices` would refuse the other spellings.
  Object.assign(command.registeredArguments[0] ?? {}, { argChoices: ["pod", "pvc", "node"] });
  const namespace = withDiagnoseFlags(command).options.find(({ long }) => long === "--namespace");
  if (namespace) namespace.description = "the pod's or claim's namespace; default: the context's";
  command.action(why);
}
