/** Makes a suggested command reach the cluster that was asked about, as the user who asked. */

import { shellWord } from "../runtime/model/words.ts";
import type { ConnectionFlags } from "./connection-flags.ts";

type Values = Record<string, string | string[] | boolean | undefined>;

/** `--token` is left out, as a secret, and so is a user name or password in an address. */
function kubectlFlags(flags: ConnectionFlags): Values {
  return {
    kubeconfig: flags.kubeconfig,
    context: flags.context,
    cluster: flags.cluster,
    server: flags.server?.replace(/^(\w+:\/\/)?[^/]*@/, "$1"),
    user: flags.user,
    as: flags.as,
    "as-uid": flags.asUid,
    "as-group": flags.asGroup,
    "certificate-authority": flags.certificateAuthority,
    "client-certificate": flags.clientCertificate,
    "client-key": flags.clientKey,
    "insecure-skip-tls-verify": flags.insecureSkipTlsVerify,
    "tls-server-name": flags.tlsServerName,
  };
}

function flagsFor(command: string, flags: ConnectionFlags): Values {
  if (command.startsWith("kubectl ")) return kubectlFlags(flags);
  if (command.startsWith("helm ")) return { kubeconfig: flags.kubeconfig, "kube-context": flags.context };
  if (command.startsWith("zea backup create ")) return { ...kubectlFlags(flags), namespace: flags.namespace };
  if (!/^zea (status|volumes|schedules|capacity|why|doctor|node|migrate v1$)/.test(command)) return {};
  const namespace = /^zea (why |(volumes|capacity) -n )/.test(command) ? "zea-namespace" : "namespace";
  // LINSTOR's client refuses an address with a password, so nothing is lost with it.
  const linstorUrl = flags.linstorUrl?.includes("@") ? undefined : flags.linstorUrl;
  return { ...kubectlFlags(flags), [namespace]: flags.namespace, "linstor-url": linstorUrl };
}

function written(flags: Values, quote: (value: string) => string): string[] {
  return Object.entries(flags).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value ? `--${name}${value === true ? "" : `=${quote(value)}`}` : [])),
  );
}

/** `flags.namespace` is Zea's. A command that has the flags already stays as it is. */
export function commandForCluster(command: string, flags: ConnectionFlags = {}): string {
  const added = written(flagsFor(command, flags), shellWord)
    .map((flag) => ` ${flag}`)
    .join("");
  return command.includes(added) ? command : command.replace(/(?= -- )|$/, () => added);
}

/** Changes each command that `text` has between backticks. */
export function withCommands(text: string, change: (command: string) => string): string {
  return text.replace(/`([^`]*)`/g, (_, command: string) => `\`${change(command)}\``);
}

/** Every connection flag, secrets included, for running `zea` itself and not for showing. */
export function connectionArguments(flags: ConnectionFlags): string[] {
  const { server, token, namespace, linstorUrl, requestTimeout } = flags;
  const rest = { server, token, namespace, "linstor-url": linstorUrl };
  const timeout = { "request-timeout": requestTimeout ? `${requestTimeout}ms` : undefined };
  return written({ ...kubectlFlags(flags), ...rest, ...timeout }, (value) => value);
}
