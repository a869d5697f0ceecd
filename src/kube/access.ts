import { readFile } from "node:fs/promises";
import { isIPv6 } from "node:net";
import { join } from "node:path";
import type { ConnectionOptions } from "node:tls";

export type Credentials = {
  tls: Pick<ConnectionOptions, "ca" | "cert" | "key" | "rejectUnauthorized" | "servername">;
  headers: Record<string, string | string[]>;
};

/** How to reach an API server. `credentials` is asked again every minute and after a 401, since tokens rotate. */
export type KubeAccess = {
  server: string;
  namespace?: string | undefined;
  /** The kubeconfig's context that it is from. */
  context?: string | undefined;
  credentials(): Promise<Credentials>;
};

export function tokenAccess(server: string, ca: string, token: string): KubeAccess {
  return { server, credentials: async () => ({ tls: { ca }, headers: { authorization: `Bearer ${token}` } }) };
}

/** The access that the kubelet mounts into a pod. */
export async function inClusterAccess(
  host: string,
  port: string,
  directory: string = "/var/run/secrets/kubernetes.io/serviceaccount",
): Promise<KubeAccess> {
  const read = async (file: string): Promise<string> => (await readFile(join(directory, file), "utf8")).trim();
  return {
    server: `https://${isIPv6(host) ? `[${host}]` : host}:${port}`,
    namespace: await read("namespace"),
    credentials: async () => ({
      tls: { ca: await read("ca.crt") },
      headers: { authorization: `Bearer ${await read("token")}` },
    }),
  };
}

export type Identity = { user?: string | undefined; uid?: string | undefined; groups?: string[] | undefined };

/** The same access, acting as someone else. */
export function impersonating(access: KubeAccess, { user, uid, groups = [] }: Identity): KubeAccess {
  if (!user && (uid || groups.length > 0)) throw new Error("to act as a group or a UID, name a user too, with --as");
  if (!user) return access;
  const added = {
    "impersonate-user": user,
    ...(uid ? { "impersonate-uid": uid } : {}),
    ...(groups.length > 0 ? { "impersonate-group": groups } : {}),
  };
  return {
    ...access,
    async credentials() {
      const { tls, headers } = await access.credentials();
      return { tls, headers: { ...headers, ...added } };
    },
  };
}
