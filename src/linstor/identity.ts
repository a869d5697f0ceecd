import { LinstorClient, type LinstorClientOptions } from "./client.ts";
import { LOCAL_ID } from "./model/properties.ts";
import { parseControllerUrls } from "./model/urls.ts";

/**
 * A client for the first of the addresses that answers, if that is the LINSTOR with this ID. It keeps to that address,
 * since the others have not been checked.
 */
export async function connectToLinstor(
  expectedId: string,
  options: LinstorClientOptions,
  signal?: AbortSignal,
): Promise<LinstorClient> {
  let failure: unknown;
  for (const { origin } of parseControllerUrls(options.urls, Boolean(options.tls))) {
    const client = new LinstorClient({ ...options, urls: origin });
    const properties = await client.controllerProperties({ signal, timeoutMs: 15_000 }).catch((error: unknown) => {
      failure = error;
    });
    if (properties?.[LOCAL_ID] === expectedId) return client;
    client.close();
    if (!properties) continue;
    const ids = `its ID is ${properties[LOCAL_ID] ?? "not set"}, and this cluster's is ${expectedId}`;
    throw new Error(`the LINSTOR at ${origin} is not this cluster's: ${ids}; check --linstor-url and the context`);
  }
  throw failure;
}
