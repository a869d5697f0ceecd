/** How sizes and ages are written in every diagnosis. */

/** Three digits at most, such as `1.5Gi` or `120Mi`. */
export function sizeText(bytes: number): string {
  const power = [5, 4, 3, 2, 1].find((exponent) => bytes >= 1024 ** exponent * 0.9765);
  if (!power) return String(bytes);
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))}${"KMGTP"[power - 1]}i`;
}

/** Such as `45s`, `7m`, `30h` or `12d`. */
export function ageText(since: string | undefined, now: Date): string {
  const seconds = Math.max((now.getTime() - Date.parse(since ?? "")) / 1000, 0);
  if (Number.isNaN(seconds)) return "?";
  const units = [
    [86_400, "d"],
    [3_600, "h"],
    [60, "m"],
  ] as const;
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)}${unit}`;
}

export const plural = (kind: string): string => (kind.endsWith("s") ? `${kind}es` : `${kind}s`);
