import type { ClusterSpec } from "../api/cluster.ts";
import type { ApiTLS, CaReference, IssuerReference } from "../api/tls.ts";
import type { KubeObject } from "../kube/model/object.ts";
import type { EnvVarSource, Volume, VolumeMount, VolumeProjection } from "../kube/model/types.generated.ts";
import { COMPONENT, PORT } from "./names.ts";
import { emptyDir, mount, READ_ONLY } from "./pod.ts";

/** Fixed by the image's entry script, which turns the PEM files into Java keystores at every start. */
export const KEYSTORE_PASSWORD = "linstor";
export const CLIENT_CERTIFICATE = "linstor-client-tls";

export const SECURE_API_URL = `https://${COMPONENT.controller}:${PORT.secureApi}`;
/** In the controller's pod. Only the `linstor` command reads it, anew at each run. */
export const CLIENT_VOLUME = "client-tls";

/** The Secret with which the operator, and the `linstor` command in the controller's pod, call the API. */
export function clientSecretName(tls: ApiTLS): string {
  return tls.clientSecretName || CLIENT_CERTIFICATE;
}

/** The LINSTOR API's address from inside the namespace. */
export function controllerUrl({ externalController, apiTLS }: ClusterSpec): string {
  if (externalController) return externalController.url;
  return apiTLS ? SECURE_API_URL : `http://${COMPONENT.controller}:${PORT.api}`;
}

function caLocation({ name, optional }: CaReference): { name: string; optional?: boolean } {
  return { name, ...(typeof optional === "boolean" && { optional }) };
}

export function caVariable(secretName: string, ca: CaReference = { name: secretName }): EnvVarSource {
  const selector = { ...caLocation(ca), key: ca.key || "ca.crt" };
  return ca.kind === "ConfigMap" ? { configMapKeyRef: selector } : { secretKeyRef: selector };
}

/** `tls.crt`, `tls.key` and `ca.crt` in one directory. There are always two sources, since patches count on that. */
export function pemVolume(name: string, secretName: string, ca: CaReference | undefined): Volume {
  const secret: VolumeProjection = { secret: { name: secretName } };
  if (!ca) return { name, projected: { sources: [secret, secret] } };
  const file = { ...caLocation(ca), items: [{ key: ca.key || "ca.crt", path: "ca.crt" }] };
  return { name, projected: { sources: [secret, ca.kind === "ConfigMap" ? { configMap: file } : { secret: file }] } };
}

export const INTERNAL_KEYSTORES = "/etc/linstor/ssl";

/** What a LINSTOR process needs for TLS between controller and satellite. */
export function internalTls(
  secretName: string,
  ca: CaReference | undefined,
): { volumes: Volume[]; mounts: VolumeMount[] } {
  return {
    volumes: [pemVolume("internal-tls", secretName, ca), emptyDir("java-internal-tls")],
    mounts: [
      mount("internal-tls", `${INTERNAL_KEYSTORES}-pem`, READ_ONLY),
      mount("java-internal-tls", INTERNAL_KEYSTORES),
    ],
  };
}

type Subject = { usages: string[]; dnsNames: string[]; commonName?: string };

export function asClient(name: string): Subject {
  return { commonName: name, dnsNames: [name], usages: ["client auth"] };
}

export function asServer(...dnsNames: string[]): Subject {
  return { dnsNames, usages: ["server auth"] };
}

/** A cert-manager Certificate, or nothing when the user supplies the Secret. */
export function certificate(
  name: string,
  secretName: string,
  issuerRef: IssuerReference | undefined,
  subject: Subject,
): KubeObject[] {
  if (!issuerRef) return [];
  return [
    {
      apiVersion: "cert-manager.io/v1",
      kind: "Certificate",
      metadata: { name },
      spec: { secretName, issuerRef, ...subject },
    },
  ];
}
