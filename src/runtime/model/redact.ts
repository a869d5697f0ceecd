/** Puts `mark` in the place of each secret. The longest goes first, so that none is left in part. */
export function redactor(secrets: Iterable<string>, mark: string): (text: string) => string {
  const longestFirst = [...secrets].sort((a, b) => b.length - a.length);
  return (text) => longestFirst.reduce((rest, secret) => rest.replaceAll(secret, mark), text);
}
