/** Connects a command to the cluster that its flags name. */

import { Connection, findNamespace } from "../cluster/connection.ts";
import type { KubeAccess } from "../kube/access.ts";
import { KubeClient } from "../kube/client.ts";
import { addressOf } from "../kube/proxy.ts";
import { accessOf, type ConnectionFlags, type Environment } from "./connection-flags.ts";

export { type ConnectionFlags, withConnectionFlags } from "./connection-flags.ts";

/** The caller closes it. LINSTOR is not looked for until it is used. `choose` gives Zea's namespace, if the user has named it. */
export async function connect(
  flags: ConnectionFlags,
  env: Environment = process.env,
  choose = async (_client: KubeClient, _access: KubeAccess): Promise<string | undefined> =>
    flags.zeaNamespace ?? flags.namespace,
): Promise<Connection> {
  const { access, inCluster: inPod } = await accessOf(flags, env);
  // A pod, such as a CI job's, may hold the kubeconfig of another cluster, whose Services it cannot reach.
  const { host } = addressOf(new URL(access.server));
  const inCluster =
    inPod && (host === env.KUBERNETES_SERVICE_HOST || /^kubernetes(\.default(\.svc\b.*)?)?$/.test(host));
  const client = new KubeClient(access, flags.requestTimeout ? { timeoutMs: flags.requestTimeout } : {});
  try {
    // A login may wait for the user, so it comes before any deadline or spinner.
    await client.transport.credentials();
    const namespace = (await choose(client, access)) ?? (await findNamespace(client));
    return new Connection(client, { namespace, inCluster, linstorUrl: flags.linstorUrl });
  } catch (error) {
    client.close();
    throw error;
  }
}

export async function connected<T>(flags: ConnectionFlags, use: (connection: Connection) => Promise<T>): Promise<T> {
  const connection = await connect(flags);
  try {
    return await use(connection);
  } finally {
    connection.close();
  }
}
