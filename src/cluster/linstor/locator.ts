import type { Duplex } from "node:stream";
import type { LinstorCluster } from "../../api/cluster.ts";
import type { ApiTLS } from "../../api/tls.ts";
import { isReady } from "../../decide/pods.ts";
import { controllerUid } from "../../kube/applier.ts";
import type { KubeClient } from "../../kube/client.ts";
import { getField } from "../../kube/model/fields.ts";
import type { Pod, Service } from "../../kube/model/types.generated.ts";
import { kinds, type Stored } from "../../kube/resources.ts";
import { portForward } from "../../kube/streams.ts";
import type { TlsSettings } from "../../linstor/endpoint.ts";
import { wantedAutoTls } from "../../render/auto-tls.ts";
import { APP_NAME, AUTO_TLS, COMPONENT, LABEL } from "../../render/names.ts";
import { clientSecretName } from "../../render/tls.ts";

/** Where the LINSTOR controller is. `tunnel` is set when it is reached through the API server. */
export type Target = { urls: string; tunnel: boolean; apiTLS: ApiTLS | undefined };

type Options = { namespace: string; inCluster: boolean; linstor: { url: string | undefined } };

/** Where the locator looks things up: the operator's caches, or what a command has just read. */
export type Lookup = {
  cluster(): Stored<LinstorCluster> | undefined;
  services: { list(): Stored<Service>[] };
  componentPods(component: typeof COMPONENT.controller): Stored<Pod>[];
};

/** The Services and pods of the LINSTOR controller. */
export type ControllerObjects = { services: Stored<Service>[]; pods: Stored<Pod>[] };

export const NO_CONTROLLER: ControllerObjects = { services: [], pods: [] };
export const CONTROLLER_SELECTOR = `${LABEL.name}=${APP_NAME},${LABEL.component}=${COMPONENT.controller}`;

export async function readController(
  client: KubeClient,
  namespace: string,
  signal?: AbortSignal,
): Promise<ControllerObjects> {
  const scope = { namespace, labelSelector: CONTROLLER_SELECTOR };
  const [services, pods] = await Promise.all([
    client.list(kinds.Service, scope, { signal }),
    client.list(kinds.Pod, scope, { signal }),
  ]);
  return { services, pods };
}

export function lookupIn(cluster: Stored<LinstorCluster> | undefined, { services, pods }: ControllerObjects): Lookup {
  return { cluster: () => cluster, services: { list: () => services }, componentPods: () => pods };
}

const ISSUED: ApiTLS = { clientSecretName: AUTO_TLS.api.peers };

/** Finds the controller of the cluster, and what is needed to talk to it. */
export class Locator {
  readonly #client: KubeClient;
  readonly #lookup: Lookup;
  readonly #options: Options;

  constructor(client: KubeClient, lookup: Lookup, options: Options) {
    this.#client = client;
    this.#lookup = lookup;
    this.#options = options;
  }

  /** The target, or why there is none. */
  target(): Target | string {
    const cluster = this.#lookup.cluster();
    if (!cluster) return "there is no LinstorCluster";
    const apiTLS = cluster.spec?.apiTLS ?? undefined;
    const urls = this.#options.linstor.url ?? cluster.spec?.externalController?.url;
    if (urls === undefined) return this.#serviceTarget(cluster, apiTLS);
    const all = (scheme: string): boolean => urls.split(",").every((url) => url.trim().startsWith(`${scheme}://`));
    const issued = all("https") && wantedAutoTls(cluster.spec).api ? ISSUED : undefined;
    return { urls, tunnel: false, apiTLS: all("http") ? undefined : (apiTLS ?? issued) };
  }

  /** Read anew on each call, so that a renewed certificate is picked up. */
  async credentials(apiTLS: ApiTLS, signal: AbortSignal): Promise<TlsSettings> {
    const { namespace } = this.#options;
    const read = async (kind: "Secret" | "ConfigMap", name: string): Promise<(key: string) => string> => {
      const object = await this.#client.get<{ data?: Record<string, string> }>(
        kinds[kind],
        { name, namespace },
        { signal },
      );
      return (key) => {
        const value = getField(object?.data, key);
        if (value) return kind === "Secret" ? Buffer.from(value, "base64").toString() : value;
        const problem = object ? `has no key ${key}` : "does not exist";
        if (apiTLS === ISSUED)
          throw new Error(`Secret ${namespace}/${name} ${problem}; the operator issues it, so see that one runs`);
        const remedy = apiTLS.certManager
          ? "if it stays so, see the status of its Certificate"
          : "create it, or set apiTLS.certManager";
        throw new Error(`${kind} ${namespace}/${name}, which apiTLS needs, ${problem}; ${remedy}`);
      };
    };
    const secret = await read("Secret", clientSecretName(apiTLS));
    const reference = apiTLS.caReference;
    const authority = reference ? await read(reference.kind ?? "Secret", reference.name) : secret;
    return { cert: secret("tls.crt"), key: secret("tls.key"), ca: authority(reference?.key ?? "ca.crt") };
  }

  async tunnel(port: number): Promise<Duplex> {
    const pod = this.#lookup.componentPods(COMPONENT.controller).find(isReady);
    if (!pod) throw new Error("no controller pod is ready");
    return portForward(this.#client, { name: pod.metadata.name, namespace: this.#options.namespace }, port);
  }

  #serviceTarget(cluster: Stored<LinstorCluster>, own: ApiTLS | undefined): Target | string {
    const { namespace, inCluster } = this.#options;
    const service = this.#lookup.services
      .list()
      .find(
        (one) =>
          controllerUid(one) === cluster.metadata.uid &&
          one.metadata.labels?.[LABEL.component] === COMPONENT.controller,
      );
    if (!service)
      return `there is no Service ${COMPONENT.controller}; enable spec.controller or set spec.externalController`;
    // The Service has the secure port once the switch to the operator's own certificates has reached the controller.
    const apiTLS = own ?? (service.spec?.ports?.some(({ name }) => name === "secure-api") ? ISSUED : undefined);
    const [scheme, portName] = apiTLS ? ["https", "secure-api"] : ["http", "api"];
    const port = service.spec?.ports?.find(({ name }) => name === portName);
    if (!port) return `Service ${service.metadata.name} has no port named ${portName}`;
    const number = !inCluster && typeof port.targetPort === "number" ? port.targetPort : port.port;
    return { urls: `${scheme}://${service.metadata.name}.${namespace}.svc:${number}`, tunnel: !inCluster, apiTLS };
  }
}
