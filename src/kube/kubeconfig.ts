import { chown, realpath, rename, stat, writeFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { readPem, readToken } from "../runtime/credential-files.ts";
import { messageOf } from "../runtime/errors.ts";
import { readText } from "../runtime/text.ts";
import { type Credentials, impersonating, type KubeAccess, type Login } from "./access.ts";
import { authorizationIn, basicAuthorization } from "./dial.ts";
import { pluginLogin } from "./login-plugin.ts";
import { isRecord } from "./model/object.ts";
import { readYaml, writeYaml, YAML_LIMITS } from "./model/yaml.ts";
import { oidcLogin } from "./oidc.ts";
import { type Environment, parseProxy, proxyFromEnvironment } from "./proxy.ts";
import { systemRoots } from "./system-roots.ts";

type Entry = Record<string, unknown>;
/** An entry and the file that it is from, to which its paths are relative. */
type Found = { file: string; entry: Entry };

/** Fields of a kubeconfig's context, cluster and user that win over those in the files. Paths are absolute. */
export type Overrides = { context?: Entry; cluster?: Entry; user?: Entry };

const CA = "certificate-authority";
const CERT = "client-certificate";

const textOf = (value: unknown): string | undefined => (typeof value === "string" && value ? value : undefined);
const wordOf = (value: unknown): string => (typeof value === "object" ? "" : String(value ?? ""));
const textsOf = (value: unknown): string[] => (Array.isArray(value) ? value.map(wordOf) : []);
const entryOf = (value: unknown): Entry => (isRecord(value) ? value : {});
const hasPem = ({ entry }: Found, field: string): boolean => Boolean(entry[field] || entry[`${field}-data`]);
const hasCredentials = (user: Found): boolean =>
  hasPem(user, CERT) || ["token", "tokenFile", "username"].some((field) => user.entry[field]);

/**
 * The access that kubeconfig files describe. As with kubectl, the first file to set a name or the current context
 * wins. Token and certificate files are read again with each use.
 */
export async function kubeconfigAccess(
  files: string | string[],
  context?: string,
  overrides: Overrides = {},
  env: Environment = {},
): Promise<KubeAccess> {
  const configs = await Promise.all([files].flat().map(load));
  const refuse = (problem: string): Error =>
    new Error(configs.length > 0 ? `kubeconfig ${[files].flat().join(", ")}: ${problem}` : problem);
  const find = (kind: keyof Overrides, name: unknown): Found | undefined =>
    configs.flatMap(({ file, entry: config }) => {
      const entry = named(config, kind, name);
      return entry ? [{ file, entry }] : [];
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
  const written = textOf(cluster.entry.server);
  if (!written && current && !find("context", current)) {
    throw refuse(`there is no context "${current}"; choose one with kubectl config use-context`);
  }
  if (!written && current) throw refuse(`context "${current}" names no cluster with a server; correct it`);
  if (!written) throw refuse("no context is chosen; set current-context");
  const url = serverOf(written, cluster, user);
  if (!url) throw refuse("server is not an address; write it as https://HOST:PORT");
  const server = url.origin + url.pathname.replace(/\/$/, "");
  const proxyUrl = textOf(cluster.entry["proxy-url"]);
  const proxy = proxyUrl
    ? parseProxy(proxyUrl, `proxy-url in kubeconfig ${cluster.file}`)
    : proxyFromEnvironment(server, env);

  // As with kubectl, the user's credentials are never sent in the clear.
  const sender = url.protocol === "https:" ? user : { ...user, entry: {} };
  const login = hasCredentials(sender) ? undefined : await loginOf(sender, chosen.user, cluster, env);
  let last: Promise<Login | undefined> = Promise.resolve(undefined);

  async function credentials(refused = false): Promise<Credentials> {
    // One login at a time, and none while the last holds: it may ask the user for something.
    last = last
      .catch(() => undefined)
      .then((held) => (held && !refused && held.expiresAt > Date.now() ? held : login?.()));
    const given = await last;
    const { username, password } = sender.entry;
    const token = given?.token ?? (await read(sender, "tokenFile", readToken)) ?? textOf(sender.entry.token);
    const basic = username ? basicAuthorization(wordOf(username), wordOf(password)) : url && authorizationIn(url);
    const authorization = token ? `Bearer ${token}` : basic;
    const servername = textOf(cluster.entry["tls-server-name"]);
    const tls = {
      ca: (await pem(cluster, CA)) ?? (await systemRoots(env)),
      cert: given?.cert ?? (await pem(sender, CERT)),
      key: given?.key ?? (await pem(sender, "client-key")),
      rejectUnauthorized: cluster.entry["insecure-skip-tls-verify"] !== true,
      ...(servername ? { servername } : {}),
    };
    return { tls, headers: authorization ? { authorization } : {} };
  }

  const { as, "as-uid": uid, "as-groups": groups, "as-user-extra": extras } = user.entry;
  const extra = Object.fromEntries(Object.entries(entryOf(extras)).map(([key, values]) => [key, textsOf(values)]));
  const identity = { user: textOf(as), uid: textOf(uid), groups: textsOf(groups), extra };
  const http1Only = Boolean(env.DISABLE_HTTP2);
  return impersonating(
    {
      server,
      proxy,
      http1Only,
      namespace: textOf(chosen.namespace),
      context: find("context", current) && current,
      credentials,
    },
    identity,
  );
}

export async function choosesContext(file: string): Promise<boolean> {
  return textOf((await load(file)).entry["current-context"]) !== undefined;
}

/** An address without a scheme is plain HTTP only if there is nothing to check or to send, as with `kubectl proxy`. */
function serverOf(written: string, cluster: Found, user: Found): URL | undefined {
  const logsIn = hasCredentials(user) || user.entry.exec || user.entry["auth-provider"];
  const scheme = logsIn || hasPem(cluster, CA) || cluster.entry["insecure-skip-tls-verify"] ? "https" : "http";
  const address = written.includes("://") ? written : `${scheme}://${written}`;
  return /^https?:/i.test(address) && URL.canParse(address) ? new URL(address) : undefined;
}

function named(holder: Entry, kind: string, name: unknown): Entry | undefined {
  const list = holder[`${kind}s`];
  const found: unknown = Array.isArray(list) ? list.find((each) => each?.name === name) : undefined;
  return isRecord(found) ? entryOf(found[kind]) : undefined;
}

async function load(file: string): Promise<Found> {
  try {
    const { value: entry = {} } = readYaml(await readText(file, YAML_LIMITS.characters))[0] ?? {};
    if (!isRecord(entry)) throw new Error("it is not a map with clusters, users and contexts");
    return { file, entry };
  } catch (error) {
    throw new Error(`kubeconfig ${file}: ${messageOf(error)}`);
  }
}

async function read({ file, entry }: Found, field: string, reader = readPem): Promise<string | undefined> {
  const path = textOf(entry[field]);
  return path && reader(resolve(dirname(file), path), field);
}

async function pem(holder: Found, field: string): Promise<string | undefined> {
  const data = textOf(holder.entry[`${field}-data`]);
  return data ? Buffer.from(data, "base64").toString() : read(holder, field);
}

async function loginOf(
  { file, entry: user }: Found,
  name: unknown,
  cluster: Found,
  env: Environment,
): Promise<(() => Promise<Login>) | undefined> {
  if (isRecord(user.exec)) return pluginLogin(user.exec, file, await clusterInfo(cluster), env);
  const provider = user["auth-provider"];
  if (!isRecord(provider)) return undefined;
  if (provider.name !== "oidc") {
    const remedy = "use its exec plugin, such as gke-gcloud-auth-plugin or kubelogin";
    throw new Error(`kubeconfig ${file}: auth-provider ${provider.name} is gone from Kubernetes; ${remedy}`);
  }
  const first = entryOf(provider.config);
  const settingsIn = (config: Entry): Entry => entryOf(entryOf(named(config, "user", name)?.["auth-provider"]).config);
  return oidcLogin(
    {
      // A pipe can be read only once.
      read: async () => ((await stat(file)).isFile() ? settingsIn((await load(file)).entry) : first),
      ca: async () => (await pem({ file, entry: first }, `idp-${CA}`)) ?? systemRoots(env),
      save: (tokens) => rewrite(file, (config) => Object.assign(settingsIn(config), tokens)),
    },
    env,
  );
}

async function clusterInfo(cluster: Found): Promise<Entry> {
  const fields = ["server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression"];
  const ca = await pem(cluster, CA);
  return {
    ...Object.fromEntries(fields.map((field) => [field, cluster.entry[field]])),
    [`${CA}-data`]: ca && Buffer.from(ca).toString("base64"),
    config: named(cluster.entry, "extension", "client.authentication.k8s.io/exec"),
  };
}

/** The file is replaced whole, so that no failure leaves half of it. */
async function rewrite(file: string, change: (config: Entry) => void): Promise<void> {
  const target = await realpath(file);
  const status = await stat(target);
  if (!status.isFile()) throw new Error(`${file} is not a file`);
  const { entry } = await load(target);
  change(entry);
  const draft = `${target}.${process.pid}`;
  await writeFile(draft, writeYaml(entry), { mode: status.mode, flag: "wx" });
  // Under sudo, the file must not become root's.
  await chown(draft, status.uid, status.gid).catch(() => {});
  await rename(draft, target);
}
