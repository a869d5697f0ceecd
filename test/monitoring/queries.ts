import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { parse } from "yaml";

export const fileOf = (name: string) => fileURLToPath(new URL(`../../charts/zea/monitoring/${name}`, import.meta.url));
export const ruleFiles = ["replicated", "local", "protect", "backup"].map((part) => fileOf(`${part}.rules.yaml`));
export const rules = ruleFiles.flatMap((file) =>
  parse(readFileSync(file, "utf8")).groups.flatMap(({ rules }) => rules),
);
export const dashboard = JSON.parse(readFileSync(fileOf("dashboard.json"), "utf8"));
export const targets = dashboard.panels.flatMap(({ targets = [] }) => targets);

/** Each query with the text in which its labels are shown. */
export const queries = [
  ...rules.map(({ expr, annotations }) => ({ expr, shown: annotations.summary })),
  ...targets.map(({ expr, legendFormat = "" }) => ({ expr, shown: legendFormat })),
];

const all = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, found]) => found);

/** Each metric's labels, in a scrape. One that is declared but has no series is left out. */
export function labelsIn(scrape: string) {
  const found = new Map();
  for (const [, name, labels = ""] of scrape.matchAll(/^(\w+)(\{.*\})? \S+$/gm)) {
    found.set(name, new Set([...(found.get(name) ?? []), ...all(labels, /(\w+)="/g)]));
  }
  return found;
}

/** What the queries use of the metrics that match `family`, and `scrape` lacks. */
export function lacking(family: RegExp, scrape: string, used = queries) {
  const scraped = labelsIn(scrape);
  // The monitors add these.
  const added = (name) => ["job", "instance", ...(/^(zea_failover|zea_local_node|drbd)_/.test(name) ? ["node"] : [])];
  return used.flatMap(({ expr, shown }) => {
    const selectors = [...expr.matchAll(/(?<![\w{"])([a-z]+_\w+)(?:\{([^}]*)\})?/g)].filter(([, name]) =>
      family.test(name),
    );
    const grouped = [
      ...all(expr, /\b(?:by|on) \(([^)]*)\)/g).flatMap((list) => list.match(/\w+/g) ?? []),
      ...all(shown, /\{\{ ?(?:\$labels\.)?(\w+)/g),
    ];
    return selectors.flatMap(([, name, matchers = ""]) => {
      if (!scraped.has(name)) return [name];
      const labels = [...all(matchers, /(\w+)(?:=|!=|=~|!~)"/g), ...grouped];
      return labels
        .filter((one) => !scraped.get(name).has(one) && !added(name).includes(one))
        .map((one) => `${name}{${one}}`);
    });
  });
}
