import { readFile } from "node:fs/promises";
import type { RequestOptions } from "node:https";
import { dirname, resolve } from "node:path";
import { messageOf } from "../runtime/errors.ts";
import { type Credentials, impersonating, type KubeAccess } from "./access.ts";
import { isRecord } from "./model/object.ts";
import { readYaml } from "./model/yaml.ts";

type Entry = Record<string, unknown>;
/** An entry and the file that it is from, to which its paths are relative. */
type Found = { file: string; entry: Entry };

/** Fields of a kubeconfig's context, cluster and user that win over those in the files. Paths are absolute. */
export type Overrides = { context?: Entry; cluster?: Entry; user?: Entry };

const textOf = (value: unknown): string | undefined => (typeof value === "string" && value ? value : undefined);
const textsOf = (value: unknown): string[] => (Array.isArray(value) ? value.map(String) : []);

/**
 * The access that kubeconfig files describe. As with kubectl, the first file to set a name or the current context
 * wins. Token and certificate files are read again with each use.
 */
export async function kubeconfigAccess(
  files: string | string[],
  context?: string,
  overrides: Overrides = {},
): Promise<KubeAccess> {
  const configs = await Promise.all([files].flat().map(load));
  const refuse = (problem: string): Error =>
    new Error(configs.length > 0 ? `kubeconfig ${[files].flat().join(", ")}: ${problem}` : problem);
  const find = (kind: keyof Overrides, name: unknown): Found | undefined =>
    configs.flatMap(({ file, entry: config }) => {
      const list = config[`${kind}s`];
      const found: unknown = Array.isArray(list) ? list.find((each) => each?.name === name) : undefined;
      return isRecord(found) ? [{ file, entry: isRecord(found[kind]) ? found[kind] : {} }] : [];
    })[0];
  const merged = (kind: keyof Overrides, name: unknown): Found => {
    const found = find(kind, name);
    return { file: found?.file ?? ".", entry: { ...found?.entry, ...overrides[kind] } };
  };

  const current = context || (configs.map(({ entry }) => textOf(entry["current-context"])).find(Boolean) ?? "");
  // A mistyped name must not leave the other flags to act on some other cluster, or as nobody.
  const asked = { context, cluster: overrides.context?.cluster, user: overrides.context?.user };
  for (const kind of ["context", "cluster", "user"] as const) {
    if (asked[kind] && !find(kind, asked[kind])) throw refuse(`there is no ${kind} "${asked[kind]}"`);
  }
  const chosen = merged("context", current).entry;
  const [cluster, user] = [merged("cluster", chosen.cluster), merged("user", chosen.user)];
  const server = textOf(cluster.entry.server)?.replace(/\/$/, "");
  if (!server && current && !find("context", current)) {
    throw refuse(`there is no context "${current}"; choose one with kubectl config use-context`);
  }
  if (!server && current) throw refuse(`context "${current}" names no cluster with a server; correct it`);
  if (!server) throw refuse("no context is chosen; set current-context");
  if (!server.startsWith("https://")) throw refuse(`server ${server} must be an https:// address`);
  if (cluster.entry["proxy-url"]) throw refuse("proxy-url is not supported; give the API server's own address");
  const logsIn = !overrides.user?.token && (user.entry.exec || user.entry["auth-provider"] || user.entry.username);
  const login = logsIn ? await loginOf(user.file, String(chosen.user), server, await pem(cluster, CA)) : undefined;

  async function credentials(): Promise<Credentials> {
    const given = await login?.();
    const token = (await read(user, "tokenFile"))?.trim() ?? textOf(user.entry.token);
    const basic = given?.auth && `Basic ${Buffer.from(given.auth).toString("base64")}`;
    const granted = Object.entries(given?.headers ?? {}).find(([name]) => name.toLowerCase() === "authorization")?.[1];
    const authorization = token ? `Bearer ${token}` : (textOf(granted) ?? basic);
    const servername = textOf(cluster.entry["tls-server-name"]);
    const tls = {
      ca: await pem(cluster, CA),
      cert: given?.cert ?? (await pem(user, "client-certificate")),
      key: given?.key ?? (await pem(user, "client-key")),
      rejectUnauthorized: cluster.entry["insecure-skip-tls-verify"] !== true,
      ...(servername ? { servername } : {}),
    };
    return { tls, headers: authorization ? { authorization } : {} };
  }

  const { as, "as-uid": uid, "as-groups": groups, "as-user-extra": extra } = user.entry;
  // Passing over it would act with other rights than were asked for.
  if (extra) throw refuse("a user with `as-user-extra` is not supported; give that identity's own credentials");
  const identity = { user: textOf(as), uid: textOf(uid), groups: textsOf(groups) };
  const place = { server, namespace: textOf(chosen.namespace), context: find("context", current) && current };
  return impersonating({ ...place, credentials }, identity);
}

const CA = "certificate-authority";

async function load(file: string): Promise<Found> {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(await readFile(file));
    const { value: entry = {} } = readYaml(text)[0] ?? {};
    if (!isRecord(entry)) throw new Error("it is not a map with clusters, users and contexts");
    return { file, entry };
  } catch (error) {
    throw unreadable(file, error);
  }
}

/** A YAML error goes on to quote the file, keys and tokens included. */
function unreadable(file: string, error: unknown): Error {
  return new Error(`kubeconfig ${file}: ${messageOf(error).split("\n")[0]}`);
}

async function read({ file, entry }: Found, field: string): Promise<string | undefined> {
  const path = textOf(entry[field]);
  return path && readFile(resolve(dirname(file), path), "utf8");
}

async function pem(holder: Found, field: string): Promise<string | undefined> {
  const data = textOf(holder.entry[`${field}-data`]);
  return data ? Buffer.from(data, "base64").toString() : read(holder, field);
}

/** Exec and OIDC logins are the library's. It costs memory that the agent on every node cannot spare otherwise. */
async function loginOf(
  file: string,
  user: string,
  server: string,
  ca: string | undefined,
): Promise<() => Promise<RequestOptions>> {
  const { KubeConfig } = await import("@kubernetes/client-node/dist/config.js");
  const config = new KubeConfig();
  try {
    config.loadFromFile(file);
  } catch (error) {
    throw unreadable(file, error);
  }
  // The cluster and the context may come from other files, or from flags.
  config.clusters = [{ name: user, server, skipTLSVerify: false, caData: Buffer.from(ca ?? "").toString("base64") }];
  config.contexts = [{ name: user, cluster: user, user }];
  config.setCurrentContext(user);
  return async () => {
    const options: RequestOptions = {};
    await config.applyToHTTPSOptions(options);
    return options;
  };
}
