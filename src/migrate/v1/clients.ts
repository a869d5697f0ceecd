/** How the satellite sets and the CSI driver found the controller, and proved themselves to it. */
import { type Draft, NO_ACTION, type Part, secretIn } from "./draft.ts";

const CLIENT_KEY = "linstorHttpsClientSecret";
const SERVICE_URL =
  /^(?:\w+:\/\/)?([a-z][a-z\d-]*)(?:\.([a-z\d-]+)\.svc(?:\.[a-z\d.-]+)?|\.([a-z\d-]+))?(?::337[01])?\/?$/i;

/** `complete` says that a missing controller object is missing from the cluster, and not only from the files. */
export function convertEndpoints(draft: Draft, controller: Part | undefined, clients: Part[], complete: boolean): void {
  const found = clients.flatMap((part) => {
    const key = part.spec.nameOf("controllerEndpoint", "linstorControllerAddress");
    const url = part.spec.text(key);
    return url ? { part, key, url } : [];
  });
  const isOwn = (url: string, { namespace: home }: Part): boolean => {
    const [matched, name, namespace, shortNamespace] = SERVICE_URL.exec(url) ?? [];
    if (!matched || (controller ? name !== controller.name : complete)) return false;
    // `name.other` is as likely to be a host in some domain.
    if (shortNamespace) return shortNamespace === (home ?? (controller && shortNamespace));
    return !namespace || !home || namespace === home;
  };
  const external = found.find(({ url, part }) => !isOwn(url, part));
  if (external) draft.cluster.externalController = { url: external.url };
  for (const { part, key, url } of found) {
    if (!external) part.spec.say("note", key, "Zea's pods find the controller at its new Service", NO_ACTION);
    else if (url !== external.url) {
      const message = `this differs from the endpoint of ${external.part.kind}/${external.part.name}`;
      part.spec.say("error", key, message, "give all objects the same one");
    } else {
      const message = `this is no controller of Operator v1, so Zea ${controller ? `ignores ${controller.name}, ` : ""}runs none and uses that one`;
      part.spec.say("warning", key, message, "check that its LINSTOR is recent enough for Zea's CSI driver: 1.35");
    }
  }
}

/** v1 had one client certificate, so every client that Zea adds gets it too. */
export function convertClientSecrets(draft: Draft, controller: Part | undefined, sets: Part[], csi?: Part): void {
  const { cluster } = draft;
  const parts = [controller ?? [], sets, csi ?? []].flat();
  if (controller && !cluster.apiTLS && !cluster.externalController) {
    for (const { spec } of parts)
      spec.drop(CLIENT_KEY, "the controller has no HTTPS, so this is not needed", NO_ACTION);
    return;
  }
  const first = parts.find(({ spec }) => spec.take(CLIENT_KEY));
  const client = first && secretIn(draft, first.spec, CLIENT_KEY);
  const driver = (csi && secretIn(draft, csi.spec, CLIENT_KEY)) ?? client;
  for (const { spec } of sets) {
    const secret = spec.take(CLIENT_KEY);
    if (secret !== client && secret !== driver) spec.drop(CLIENT_KEY, "satellites do not call the API", NO_ACTION);
  }
  if (client) {
    cluster.apiTLS = {
      ...cluster.apiTLS,
      clientSecretName: client,
      csiControllerSecretName: driver,
      csiNodeSecretName: driver,
      affinityControllerSecretName: driver,
      nfsServerSecretName: driver,
    };
  } else if (cluster.apiTLS) {
    const message = "under HTTPS every client of the API needs a certificate";
    controller?.spec.say("error", CLIENT_KEY, message, "name a Secret that holds one");
  }
}
