/** Connects a command to the cluster that its flags name. */
import { Connection, findNamespace } from "../cluster/connection.ts";
import { KubeClient } from "../kube/client.ts";
import { accessOf, type ConnectionFlags, type Environment } from "./connection-flags.ts";

export { type ConnectionFlags, withConnectionFlags } from "./connection-flags.ts";

/** The caller closes it. LINSTOR is not looked for until it is used. */
export async function connect(flags: ConnectionFlags, env: Environment = process.env): Promise<Connection> {
  const { access, inCluster } = await accessOf(flags, env);
  const client = new KubeClient(access, flags.requestTimeout ? { timeoutMs: flags.requestTimeout } : {});
  try {
    const namespace = flags.namespace ?? (await findNamespace(client));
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
