/** The API ports of a simulated pod of LINSTOR's controller. */

import { once } from "node:events";
import { connect, type NetConnectOpts } from "node:net";
import { Duplex, PassThrough, pipeline } from "node:stream";
import { createServer } from "node:tls";
import type { KubeClient } from "../../kube/client.ts";
import type { Pod } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { PORT } from "../../render/names.ts";
import { certificatesIn } from "../../runtime/pem.ts";

/** A connection to one of the pod's ports, which leads to the plain API at `linstor`. */
export async function connectToApi(
  client: KubeClient,
  pod: Stored<Pod>,
  port: number,
  linstor: NetConnectOpts,
): Promise<Duplex> {
  const secure = port === portOf(pod, "secure-api");
  if (!secure && (port !== PORT.api || port !== portOf(pod, "api"))) throw new Error("connection refused");
  const files = secure ? await filesOf(client, pod, "api-tls") : undefined;
  const socket = connect(linstor);
  await once(socket, "connect");
  return files ? behindTls(socket.setNoDelay(), files) : socket.setNoDelay();
}

/** The files of one of the pod's projected volumes, which holds certificates. */
async function filesOf(
  client: KubeClient,
  { spec, metadata: { namespace } }: Stored<Pod>,
  volume: string,
): Promise<Map<string, string>> {
  const files = new Map<string, string>();
  for (const { secret, configMap } of spec?.volumes?.find(({ name }) => name === volume)?.projected?.sources ?? []) {
    const { name = "", items } = secret ?? configMap ?? {};
    const source = await client.get<{ data?: Record<string, string> }>(secret ? kinds.Secret : kinds.ConfigMap, {
      name,
      namespace,
    });
    if (!source) throw new Error(`${secret ? "Secret" : "ConfigMap"} ${name}, which the pod mounts, does not exist`);
    for (const [key, value] of Object.entries(source.data ?? {})) {
      const path = items ? items.find((item) => item.key === key)?.path : key;
      if (path) files.set(path, secret ? Buffer.from(value, "base64").toString() : value);
    }
  }
  return files;
}

/** Demands mutual TLS with the pod's own certificates, as the real controller would. */
function behindTls(plain: Duplex, files: Map<string, string>): Duplex {
  const [inbound, outbound] = [new PassThrough(), new PassThrough()];
  const server = createServer(
    {
      cert: files.get("tls.crt"),
      key: files.get("tls.key"),
      // LINSTOR's image puts only the first into its trust store.
      ca: certificatesIn(files.get("ca.crt") ?? "").slice(0, 1),
      requestCert: true,
      rejectUnauthorized: true,
    },
    (secured) => pipeline(secured, plain, secured, () => {}),
  );
  server.emit("connection", Duplex.from({ readable: inbound, writable: outbound }));
  return Duplex.from({ readable: outbound, writable: inbound }).on("close", () => plain.destroy());
}

export function portOf({ spec }: Pod, name: string): number | undefined {
  return spec?.containers.flatMap(({ ports = [] }) => ports).find((port) => port.name === name)?.containerPort;
}
