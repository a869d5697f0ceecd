// How lists, counts and commands are written in messages.

/** The first few of `items`, and how many more there are. A message has to stay readable at any cluster size. */
export function some(items: readonly string[], separator = ", ", limit = 5): string {
  const rest = items.length > limit ? [`and ${items.length - limit} more`] : [];
  return [...items.slice(0, limit), ...rest].join(separator);
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** One word of a command that is meant to be pasted into a shell, whatever the text holds. */
export function shellWord(word: string): string {
  return /^[\w@%+:,./-][\w@%+=:,./-]*$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`;
}
