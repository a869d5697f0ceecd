import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";

/** One request to change something, as the API server itself recorded it. */
export type Write = {
  user: string;
  verb: string;
  resource: string;
  subresource: string | undefined;
  namespace: string | undefined;
  name: string | undefined;
  /** The HTTP status. Undefined while the request is under way. */
  code: number | undefined;
};

type AuditEvent = {
  auditID: string;
  verb: string;
  user: { username?: string };
  objectRef?: { resource: string; subresource?: string; namespace?: string; name?: string };
  responseStatus?: { code: number };
};

/** Requests are logged on arrival too, so a write whose effect can be seen is always in the log already. */
export const auditPolicy = (withReads: boolean): object => ({
  apiVersion: "audit.k8s.io/v1",
  kind: "Policy",
  rules: [
    { level: "None", users: ["system:apiserver"] },
    { level: "None", resources: [{ group: "", resources: ["pods/exec", "pods/portforward"] }] },
    { level: "Metadata", verbs: withReads ? undefined : ["create", "update", "patch", "delete", "deletecollection"] },
  ],
});

/**
 * Gives a user's writes in order of arrival, including those that were refused or changed nothing. Each call reads
 * only what the log has gained, since tests ask many times a second.
 */
export function followWrites(logFile: string): (user: string) => Promise<Write[]> {
  const writes = new Map<string, Write>();
  let start = 0;
  let reading = Promise.resolve();

  async function catchUp(): Promise<void> {
    const added = await buffer(createReadStream(logFile, { start }));
    // What follows the last newline is a line still being written.
    const whole = added.subarray(0, added.lastIndexOf("\n") + 1);
    start += whole.length;
    for (const line of whole.toString().split("\n").slice(0, -1)) {
      const { auditID, verb, user, objectRef, responseStatus }: AuditEvent = JSON.parse(line);
      if (!user.username || !objectRef) continue;
      const { resource, subresource, namespace, name } = objectRef;
      const code = responseStatus?.code;
      writes.set(auditID, { user: user.username, verb, resource, subresource, namespace, name, code });
    }
  }

  return async (user) => {
    reading = reading.then(catchUp, catchUp);
    await reading;
    return [...writes.values()].filter((write) => write.user === user);
  };
}
