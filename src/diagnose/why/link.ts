/** One line of the chain. `ok` is null for what could not be seen. */
export type Link = { depth: number; kind: string; name: string; state: string; ok: boolean | null };

export function link(depth: number, kind: string, name: string, ok: boolean | null, ...state: unknown[]): Link {
  return { depth, kind, name, state: state.filter(Boolean).join(", "), ok };
}
