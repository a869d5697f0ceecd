import { type Command, Option } from "commander";
import type { MigrationIssue } from "../../migrate/check/issue.ts";
import { checkTakeOver, type Report } from "../../migrate/check/report.ts";
import { takeSnapshot } from "../../migrate/check/snapshot.ts";
import { counted } from "../../runtime/model/words.ts";
import { type ConnectionFlags, connected, withConnectionFlags } from "../connection.ts";
import { fail } from "../program.ts";
import { commandForCluster } from "../suggested-command.ts";
import { jsonText, printable } from "../terminal.ts";

type Flags = ConnectionFlags & { output: "text" | "json" };

const EXIT: Record<Report["verdict"], number> = { Clear: 0, Blocked: 1, Incomplete: 2 };

export function defineCheck(program: Command): void {
  const command = program
    .command("check")
    .description("find what would go wrong in a take-over from Piraeus Operator v2 or TopoLVM; changes nothing")
    .addOption(
      new Option("-o, --output <format>", "text, or one JSON object").choices(["text", "json"]).default("text"),
    )
    .addHelpText("after", "\nExit codes: 0 no error was found, 1 there are errors, 2 not everything could be read.");
  withConnectionFlags(command, { linstor: false }).action((flags: Flags) =>
    check(flags).catch((error) => fail(error, EXIT.Incomplete)),
  );
}

async function check(flags: Flags): Promise<void> {
  const report = checkTakeOver(await connected(flags, takeSnapshot));
  for (const finding of report.findings) finding.fix = finding.fix.map((command) => commandForCluster(command, flags));
  process.exitCode = EXIT[report.verdict];
  process.stdout.write(flags.output === "json" ? jsonText(report) : `${describe(report).map(printable).join("\n")}\n`);
}

function describe({ verdict, found, findings, unseen }: Report): string[] {
  const count = (wanted: MigrationIssue["severity"]): string =>
    counted(findings.filter(({ severity }) => severity === wanted).length, wanted);
  const endings = {
    Clear: found.length > 0 ? "Nothing stands in the way of a take-over." : "There is nothing to take over.",
    Blocked: "Mend the errors, in this order, and check again.",
    Incomplete: "Not everything could be read, so there may be more.",
  };
  return [
    ...findings.flatMap(({ severity, object: { kind, name, namespace }, message, fix }) => [
      `${severity}: ${kind} ${namespace ? `${namespace}/` : ""}${name}: ${message}`,
      ...fix.map((command) => `    ${command}`),
      "",
    ]),
    ...unseen.map(
      ({ resource, namespace, misses }) =>
        `not checked: ${misses}; you may not read ${resource}${namespace ? ` in namespace ${namespace}` : ""}`,
    ),
    `Found ${found.length > 0 ? `the kinds of ${found.join(" and ")}` : "neither Piraeus nor TopoLVM"}: ${count("error")}, ${count("warning")}. ${endings[verdict]}`,
  ];
}
