import { hasStatus } from "../kube/errors.ts";
import { messageOf } from "../runtime/errors.ts";

/** Something that a command could not read. Its output lists these, so that nothing unread passes for healthy. */
export type Unseen = {
  /** A `Part`, or a command's own word for something else that it read. */
  part: string;
  /** For people, such as "PersistentVolumes". */
  what: string;
  cause: "forbidden" | "failed";
  why: string;
};

export function unseenOf(part: string, what: string, error: unknown): Unseen {
  return { part, what, cause: hasStatus(error, 403) ? "forbidden" : "failed", why: messageOf(error) };
}

/** A handler for `catch`. */
export const noteIn =
  (unseen: Unseen[], part: string, what: string) =>
  (error: unknown): undefined =>
    void unseen.push(unseenOf(part, what, error));
