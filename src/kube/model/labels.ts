import { getField } from "./fields.ts";

export type Labels = Readonly<Record<string, string>>;

/** One condition on a label. Operators: In, NotIn, Exists, DoesNotExist, Gt, Lt; any other matches nothing. */
export type Requirement = { key: string; operator: string; values?: readonly string[] | undefined };

const NAME = /^[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?$/;
const DNS_LABEL = /^[a-z0-9](?:[a-z0-9-]*[a-z0-9])?$/;
const NAME_RULE = "may hold only letters, digits, '-', '_' and '.', and must start and end with a letter or digit";

/** The syntax of most object names, and of a label key's prefix. */
export function isDnsSubdomain(text: string): boolean {
  return text.length <= 253 && text.split(".").every((part) => DNS_LABEL.test(part));
}

/** Why `key` is no label key, as a phrase to follow the key ("must ..."); undefined if it is one. */
export function labelKeyProblem(key: string): string | undefined {
  const parts = key.split("/");
  if (parts.length > 2) return "may hold at most one '/'";
  const name = parts.pop() ?? "";
  if (!parts.every(isDnsSubdomain)) return "must have a lower-case DNS name, such as example.com, before the '/'";
  if (name === "") return "must have a name";
  if (name.length > 63) return "must have a name of at most 63 characters";
  return NAME.test(name) ? undefined : NAME_RULE;
}

/** Why `value` is no label value, as a phrase to follow the value; undefined if it is one. */
export function labelValueProblem(value: string): string | undefined {
  if (value.length > 63) return "must be at most 63 characters long";
  return value === "" || NAME.test(value) ? undefined : NAME_RULE;
}

export function matchesRequirement({ key, operator, values = [] }: Requirement, labels: Labels | undefined): boolean {
  const value = getField(labels, key);
  if (value === undefined) return operator === "NotIn" || operator === "DoesNotExist";
  if (operator === "In") return values.includes(value);
  if (operator === "NotIn") return !values.includes(value);
  if (operator !== "Gt" && operator !== "Lt") return operator === "Exists";
  const actual = int64(value);
  const bound = values.length === 1 ? int64(values[0] ?? "") : undefined;
  if (actual === undefined || bound === undefined) return false;
  return operator === "Gt" ? actual > bound : actual < bound;
}

/** No requirements match everything. */
export function matchesRequirements(requirements: readonly Requirement[], labels: Labels | undefined): boolean {
  return requirements.every((requirement) => matchesRequirement(requirement, labels));
}

/** Whether `labels` holds every entry of `wanted`, as with `nodeSelector` and `matchLabels`. */
export function hasLabels(wanted: Labels | undefined, labels: Labels | undefined): boolean {
  return Object.entries(wanted ?? {}).every(([key, value]) => getField(labels, key) === value);
}

export function matchesSelector(
  selector: { matchLabels?: Labels | undefined; matchExpressions?: readonly Requirement[] | undefined } | undefined,
  labels: Labels | undefined,
): boolean {
  return hasLabels(selector?.matchLabels, labels) && matchesRequirements(selector?.matchExpressions ?? [], labels);
}

export class SelectorError extends Error {
  override readonly name = "SelectorError";
}

const COMPARISONS: Record<string, string> = { "=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt" };
const SETS: Record<string, string> = { in: "In", notin: "NotIn" };

/** Parses what `kubectl -l` takes: `a=b,c!=d,e in (f,g),!h`. Throws SelectorError. */
export function parseSelector(text: string): Requirement[] {
  // Reversed, so that taking the next token is a pop.
  const tokens = [...(text.match(/[=!]=|[=!<>(),]|[^=!<>(), \t\r\n]+/g) ?? [])].reverse();
  const take = (token: string): boolean => tokens.at(-1) === token && tokens.pop() !== undefined;
  const word = (): string => (/^[^=!<>(),]/.test(tokens.at(-1) ?? "") ? (tokens.pop() ?? "") : "");
  const expected = (what: string): SelectorError =>
    new SelectorError(`expected ${what}, found ${tokens.length > 0 ? JSON.stringify(tokens.at(-1)) : "the end"}`);

  function requirement(): Requirement {
    const negated = take("!");
    const key = word();
    if (key === "") throw expected("a label key");
    if (negated) return { key, operator: "DoesNotExist" };
    const next = tokens.at(-1) ?? ",";
    if (next === ",") return { key, operator: "Exists" };
    const operator = getField(COMPARISONS, next) ?? getField(SETS, next);
    if (operator === undefined) throw expected("one of =, ==, !=, >, <, in, notin");
    tokens.pop();
    if (Object.hasOwn(COMPARISONS, next)) return { key, operator, values: [word()] };
    if (!take("(")) throw expected("'('");
    const values = [word()];
    while (take(",")) values.push(word());
    if (!take(")")) throw expected("',' or ')'");
    return { key, operator, values };
  }

  const requirements: Requirement[] = [];
  if (tokens.length === 0) return requirements;
  do requirements.push(checked(requirement()));
  while (take(","));
  if (tokens.length > 0) throw expected("','");
  return requirements;
}

function checked(requirement: Requirement): Requirement {
  const { key, operator, values = [] } = requirement;
  const keyProblem = labelKeyProblem(key);
  if (keyProblem) throw new SelectorError(`the key ${JSON.stringify(key)} ${keyProblem}`);
  for (const value of values) {
    const notNumber = (operator === "Gt" || operator === "Lt") && int64(value) === undefined;
    const problem = notNumber ? "must be a whole number" : labelValueProblem(value);
    if (problem) throw new SelectorError(`the value ${JSON.stringify(value)} ${problem}`);
  }
  return requirement;
}

export function int64(text: string): bigint | undefined {
  if (!/^[-+]?\d{1,63}$/.test(text)) return undefined;
  const value = BigInt(text);
  return BigInt.asIntN(64, value) === value ? value : undefined;
}
