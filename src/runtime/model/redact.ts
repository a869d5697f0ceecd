/** Puts `mark` in the place of each secret. The longest goes first, so that none is left in part. */
export function redactor(secrets: Iterable<string>, mark: string): (text: string) => string {
  const longestFirst = [...secrets].sort((a, b) => b.length - a.length);
  // Most secrets are lines of keys, and longer than most texts.
  const fitting: string[][] = [];
  return (text) => {
    const room = Math.min(text.length, longestFirst[0]?.length ?? 0);
    fitting[room] ??= longestFirst.filter(({ length }) => length <= room);
    return fitting[room].reduce((rest, secret) => (rest.includes(secret) ? rest.replaceAll(secret, mark) : rest), text);
  };
}
