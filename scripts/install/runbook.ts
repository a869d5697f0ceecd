/** docs/runbook.md, from the catalogue of reasons and the chart's alerting rules. */
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { ALERTS } from "../../src/reasons/alerts.ts";
import { codeOf, type Entry, fill, SECTIONS } from "../../src/reasons/catalogue.ts";
import { groupBy } from "../../src/runtime/model/group.ts";

type Rule = { alert: string; for: string; labels: { severity: string } };

const RULE_FILES = {
  replicated: "Alerts on replicated volumes",
  local: "Alerts on local volumes",
  protect: "Alerts on schedules",
  backup: "Alerts on backups",
};

const INTRO = `# Runbook

<!-- Generated from src/reasons by \`npm run generate\`. Do not edit it here. -->

Look up an [alert](install/monitoring.md) or a reason by its name.
Reasons appear in \`zea why\`, in conditions, and in the JSON of \`zea status\` and \`zea doctor\`.

Start with \`zea status\`. It shows trouble first.

- The commands assume the namespace \`piraeus-datastore\`.
- \`linstor\` stands for \`kubectl exec -n piraeus-datastore deploy/linstor-controller -- linstor\`.
- A volume has the name of its PersistentVolume. \`zea volumes\` shows its claim and pod.`;

function alertEntry({ alert, for: delay, labels }: Rule): string[] {
  const entry = ALERTS[alert];
  if (!entry) throw new Error(`the alert ${alert} has no entry in src/reasons/alerts.ts`);
  const { meaning, steps, causes } = entry;
  const links = causes.map((code) => `[${code}](#${code.toLowerCase()})`);
  return [
    `### ${alert}`,
    `**${labels.severity}, after ${delay}.** ${meaning}`,
    steps.map((step, index) => (steps.length > 1 ? `${index + 1}. ${step}` : step)).join("\n"),
    ...(links.length > 0 ? [`Usual reasons: ${links.join(", ")}.`] : []),
  ];
}

/** A code gets one heading, in the first section that has it. Each of its variants is a paragraph. */
function reasonSections(): string[] {
  const all = Object.entries(SECTIONS).flatMap(([section, entries]) =>
    Object.entries<Entry>(entries).map(([key, entry]) => ({ section, code: codeOf(key), ...entry })),
  );
  const codes = [...groupBy(all, ({ code }) => code)];
  return [...groupBy(codes, ([, variants]) => variants[0]?.section)].flatMap(([section, own]) => [
    `## Reasons: ${section}`,
    ...own.flatMap(([code, variants]) => [
      `### ${code}`,
      ...variants.map(({ meaning, remedy }) => `${meaning}\n${fill(remedy, (name) => name.toUpperCase())}`),
    ]),
  ]);
}

export function runbook(root: string): string {
  const alerts = Object.entries(RULE_FILES).flatMap(([name, title]) => {
    const text = readFileSync(join(root, `charts/zea/monitoring/${name}.rules.yaml`), "utf8");
    const { groups } = parse(text) as { groups: { rules: Rule[] }[] };
    return [`## ${title}`, ...groups.flatMap(({ rules }) => rules).flatMap(alertEntry)];
  });
  return `${[INTRO, ...alerts, ...reasonSections()].join("\n\n")}\n`;
}
