/** A patch cannot be read, or cannot be applied to one object. The message is for the patch's author. */
export class PatchFailure extends Error {
  override readonly name = "PatchFailure";
}

/** Where a merge is, whom to tell of something that the author is unlikely to want, and whom to pay for heavy work. */
export type Place = { path: string; warn(message: string): void; spend(steps: number): void };

export { quote as quoted } from "../api/problem.ts";

export function describeType(value: unknown): "a list" | "a map" | "a single value" {
  return Array.isArray(value) ? "a list" : typeof value === "object" && value !== null ? "a map" : "a single value";
}
