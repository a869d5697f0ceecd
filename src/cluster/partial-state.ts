/** For programs that fill a `ClusterState` from their own caches, and must not load its readers. */
import type { Unseen } from "./unseen.ts";

/** A state with only these parts. */
export function stateWith<Parts extends object>(namespace: string, parts: Parts) {
  return { namespace, at: new Date(), unseen: [] as Unseen[], absent: [], ...parts };
}

type Narrowed<Part extends string> = { [P in Part]?: unknown } & { narrowed?: { [P in Part]?: Set<string> } };

/** Whether an object that the part lacks is known not to exist. */
export function isMissingFrom<Part extends string>(state: Narrowed<NoInfer<Part>>, part: Part, name: string): boolean {
  return state[part] !== undefined && (state.narrowed?.[part]?.has(name) ?? true);
}
