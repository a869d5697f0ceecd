import { readFile } from "node:fs/promises";
import { isIPv6 } from "node:net";
import { join } from "node:path";
import type { ConnectionOptions } from "node:tls";
import { type Environment, proxyFromEnvironment } from "./proxy.ts";

export type Credentials = {
  tls: Pick<ConnectionOptions, "ca" | "cert" | "key" | "rejectUnauthorized" | "servername">;
  headers: Record<string, string | string[]>;
};

/** What a login gives. It holds until `expiresAt`, in milliseconds since 1970. */
export type Login = { token?: string; cert?: string; key?: string; expiresAt: number };

/** How to reach an API server. */
export type KubeAccess = {
  server: string;
  namespace?: string | undefined;
  proxy?: URL | undefined;
  http1Only?: boolean;
  /** Asked again every minute, since tokens rotate, and with `refused` after a 401. */
  credentials(refused?: boolean): Promise<Credentials>;
};

export function tokenAccess(server: string, ca: string, token: string): KubeAccess {
  return { server, credentials: async () => ({ tls: { ca }, headers: { authorization: `Bearer ${token}` } }) };
}

/** The access that the kubelet mounts into a pod. */
export async function inClusterAccess(
  host: string,
  port: string,
  directory: string = "/var/run/secrets/kubernetes.io/serviceaccount",
  env: Environment = {},
): Promise<KubeAccess> {
  const read = async (file: string): Promise<string> => (await readFile(join(directory, file), "utf8")).trim();
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  return {
    server,
    proxy: proxyFromEnvironment(server, env),
    http1Only: Boolean(env.DISABLE_HTTP2),
    namespace: await read("namespace"),
    credentials: async () => ({
      tls: { ca: await read("ca.crt") },
      headers: { authorization: `Bearer ${await read("token")}` },
    }),
  };
}

export type Identity = {
  user?: string | undefined;
  uid?: string | undefined;
  groups?: string[] | undefined;
  extra?: Record<string, string[]>;
};

/** The same access, acting as someone else. */
export function impersonating(access: KubeAccess, { user, uid, groups = [], extra = {} }: Identity): KubeAccess {
  const extras = Object.entries(extra).map(([key, values]) => [`impersonate-extra-${headerName(key)}`, values]);
  if (!user && (uid || groups.length + extras.length > 0))
    throw new Error("to act as a group or a UID, name a user too, with --as");
  if (!user) return access;
  const added = {
    "impersonate-user": user,
    ...(uid ? { "impersonate-uid": uid } : {}),
    ...(groups.length > 0 ? { "impersonate-group": groups } : {}),
    ...Object.fromEntries(extras),
  };
  return {
    ...access,
    async credentials(refused) {
      const { tls, headers } = await access.credentials(refused);
      return { tls, headers: { ...headers, ...added } };
    },
  };
}

function headerName(key: string): string {
  return encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
}
