/** What `-n` means to the commands that list volumes: as for kubectl, unless it names Zea's own namespace. */

import type { Command } from "commander";
import { type Connection, runsIn } from "../../cluster/connection.ts";
import { seesCluster } from "../../diagnose/team/view.ts";
import { type ConnectionFlags, connect } from "../connection.ts";
import { namespaceName } from "../namespace.ts";

export type ScopeFlags = ConnectionFlags & { allNamespaces?: boolean };

export type Scope<Flags> = {
  connection: Connection;
  /** Of the claims to show. Undefined for all. */
  namespace: string | undefined;
  /** The user may not see PersistentVolumes, and gets the claims' summaries. */
  isTeam: boolean;
  /** The same flags, in which `namespace` is Zea's or absent. */
  flags: Flags;
};

/** To be called once the command has its connection flags. */
export function withScopeFlags(command: Command): Command {
  const namespace = command.options.find(({ long }) => long === "--namespace");
  if (namespace) namespace.description = "only the claims of this namespace; Zea's own shows all";
  return command
    .option("-A, --all-namespaces", "the claims of every namespace; the default for an administrator")
    .option("--zea-namespace <name>", "where Zea runs; default: where it is found running", namespaceName);
}

export async function inScope<Flags extends ScopeFlags, T>(
  given: Flags,
  use: (scope: Scope<Flags>) => Promise<T>,
): Promise<T> {
  const { namespace: asked, zeaNamespace, allNamespaces } = given;
  const scope: Omit<Scope<Flags>, "connection"> = { namespace: undefined, isTeam: false, flags: { ...given } };
  const connection = await connect(given, process.env, async (client, access) => {
    const [sees, isOwn] = await Promise.all([seesCluster({ client }), asked && !zeaNamespace && runsIn(client, asked)]);
    scope.isTeam = !sees;
    if (!allNamespaces) scope.namespace = sees ? (isOwn ? undefined : asked) : (asked ?? access.namespace ?? "default");
    scope.flags.namespace = isOwn ? asked : zeaNamespace;
    return scope.flags.namespace;
  });
  return use({ ...scope, connection }).finally(() => connection.close());
}
