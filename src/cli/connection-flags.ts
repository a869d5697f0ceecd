/** kubectl's flags for reaching a cluster, with kubectl's order of precedence. */
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import { impersonating, inClusterAccess, type KubeAccess } from "../kube/access.ts";
import { choosesContext, kubeconfigAccess, type Overrides } from "../kube/kubeconfig.ts";
import { parseDuration } from "../kube/model/duration.ts";
import type { Environment } from "../kube/proxy.ts";
import { namespaceName } from "./namespace.ts";

export type ConnectionFlags = {
  kubeconfig?: string;
  context?: string;
  cluster?: string;
  user?: string;
  server?: string;
  token?: string;
  as?: string;
  asUid?: string;
  asGroup?: string[];
  certificateAuthority?: string;
  clientCertificate?: string;
  clientKey?: string;
  insecureSkipTlsVerify?: boolean;
  tlsServerName?: string;
  /** In milliseconds. */
  requestTimeout?: number;
  namespace?: string | undefined;
  /** For a command whose `-n` can be that of claims. */
  zeaNamespace?: string | undefined;
  linstorUrl?: string;
};

export type { Environment };

/** The longest that a timer can wait. */
const NO_TIMEOUT_MS = 2 ** 31 - 1;

/** Adds the flags to a command. With `linstor: false` it leaves out `--linstor-url`. */
export function withConnectionFlags(command: Command, { linstor = true }: { linstor?: boolean } = {}): Command {
  command
    .optionsGroup("Connection:")
    .option("-n, --namespace <name>", "the operator's namespace; default: where it is found running", namespaceName)
    .option("--kubeconfig <file>", "default: KUBECONFIG, ~/.kube/config, the pod's account")
    .option("--context <name>", "the kubeconfig's context to use")
    .option("--cluster <name>", "the kubeconfig's cluster to use")
    .option("--user <name>", "the kubeconfig's user to use")
    .option("-s, --server <url>", "the API server's address")
    .option("--token <token>", "a bearer token for the API server")
    .option("--as <user>", "act as this user")
    .option("--as-uid <uid>", "act with this UID")
    .option("--as-group <group>", "act in this group; can be repeated", (one, all: string[] = []) => [...all, one])
    .option("--certificate-authority <file>", "the CA of the API server's certificate")
    .option("--client-certificate <file>", "a client certificate for the API server")
    .option("--client-key <file>", "its key")
    .option("--insecure-skip-tls-verify", "do not check the API server's certificate")
    .option("--tls-server-name <name>", "the name to expect in that certificate")
    .option("--request-timeout <duration>", "give up on a request after this long, or 0; default: 30s", timeoutFlag);
  if (linstor) command.option("--linstor-url <urls>", "reach the LINSTOR controller here, and not by port-forward");
  return command.optionsGroup("Options:");
}

function timeoutFlag(text: string): number {
  const ms = parseDuration(/^\d+$/.test(text) ? `${text}s` : text);
  if (ms === undefined || ms < 0) throw new InvalidArgumentError("Write a duration such as 30s or 1m, or 0 for none.");
  return Math.min(ms || NO_TIMEOUT_MS, NO_TIMEOUT_MS);
}

/** From the flags, KUBECONFIG, the home directory or the pod's account, in that order. */
export async function accessOf(
  flags: ConnectionFlags,
  env: Environment,
): Promise<{ access: KubeAccess; inCluster: boolean }> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = env;
  const listed = env.KUBECONFIG?.split(delimiter).filter(Boolean) ?? [];
  const { as: user, asUid: uid, asGroup: groups } = flags;
  const overrides = overridesOf(flags);
  const chooses = flags.kubeconfig || flags.context || listed.length > 0 || Object.keys(overrides).length > 0;
  const candidates = listed.length > 0 ? listed : [join(env.HOME ?? homedir(), ".kube", "config")];
  const files = flags.kubeconfig ? [flags.kubeconfig] : candidates.filter((file) => existsSync(file));
  if (!chooses && host && port && !(files[0] && (await choosesContext(files[0])))) {
    const account = await inClusterAccess(host, port, undefined, env);
    return { access: impersonating(account, { user, uid, groups }), inCluster: true };
  }

  if (files.length === 0 && !flags.server) {
    const missing =
      listed.length > 0 ? `KUBECONFIG names no file that exists (${listed.join(", ")})` : "found no cluster";
    throw new Error(`${missing}; run in a pod, or give --kubeconfig FILE`);
  }
  if (user || uid || groups) overrides.user = { ...overrides.user, as: user, "as-uid": uid, "as-groups": groups };
  return { access: await kubeconfigAccess(files, flags.context, overrides, env), inCluster: Boolean(host) };
}

function overridesOf(flags: ConnectionFlags): Overrides {
  const { cluster, user, server, token, certificateAuthority: ca, insecureSkipTlsVerify: insecure } = flags;
  if (ca && insecure) throw new Error("give --certificate-authority or --insecure-skip-tls-verify, not both");
  const file = (field: string, path: string | undefined): object | undefined =>
    path ? { [field]: resolve(path), [`${field}-data`]: undefined } : undefined;
  const all = {
    context: { ...(cluster && { cluster }), ...(user && { user }) },
    cluster: {
      // The name in the file belongs to the file's server.
      ...(server && { server, "tls-server-name": undefined }),
      ...(flags.tlsServerName && { "tls-server-name": flags.tlsServerName }),
      ...((ca || insecure) && { "insecure-skip-tls-verify": Boolean(insecure) }),
      ...file("certificate-authority", ca),
    },
    user: {
      ...(token && { token, tokenFile: undefined }),
      ...file("client-certificate", flags.clientCertificate),
      ...file("client-key", flags.clientKey),
    },
  };
  return Object.fromEntries(Object.entries(all).filter(([, entry]) => Object.keys(entry).length > 0));
}
