const UNIT_MS: Record<string, number> = {
  ns: 1e-6,
  us: 1e-3,
  "\u00b5s": 1e-3,
  "\u03bcs": 1e-3,
  ms: 1,
  s: 1e3,
  m: 6e4,
  h: 36e5,
};
/** Go counts nanoseconds in 64 bits, which is 292 years. */
const LONGEST_MS = 2 ** 63 / 1e6;
const TERM = /(\d+(?:\.\d*)?|\.\d+)(ns|us|\u00b5s|\u03bcs|ms|s|m|h)/gy;

/** A duration as Go writes it, such as `90s` or `1h30m`, in milliseconds. Undefined for anything else. */
export function parseDuration(text: string): number | undefined {
  const unsigned = text.replace(/^[+-]/, "");
  if (unsigned === "0") return 0;
  const terms = [...unsigned.matchAll(TERM)];
  if (terms.length === 0 || terms.map(([term]) => term).join("") !== unsigned) return undefined;
  const ms = terms.reduce((sum, [, amount, unit = ""]) => sum + Number(amount) * (UNIT_MS[unit] ?? 0), 0);
  if (ms > LONGEST_MS) return undefined;
  return text.startsWith("-") ? -ms : ms;
}
