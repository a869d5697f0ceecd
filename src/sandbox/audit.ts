import { readFile } from "node:fs/promises";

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

/** In order of arrival, including those that were refused or changed nothing. */
export async function readWrites(logFile: string, user: string): Promise<Write[]> {
  const writes = new Map<string, Write>();
  // What follows the last newline is a line still being written.
  for (const line of (await readFile(logFile, "utf8")).split("\n").slice(0, -1)) {
    if (!line.includes(user)) continue;
    const { auditID, verb, user: author, objectRef, responseStatus }: AuditEvent = JSON.parse(line);
    if (author.username !== user || !objectRef) continue;
    const { resource, subresource, namespace, name } = objectRef;
    writes.set(auditID, { user, verb, resource, subresource, namespace, name, code: responseStatus?.code });
  }
  return [...writes.values()];
}
