// What a container gets from its pod: variables, arguments and files.
import { dirname, join } from "node:path";
import type { KubeClient } from "../../../src/kube/client.ts";
import { kinds, pathOf } from "../../../src/kube/resources.ts";
import { API_SERVICE } from "../addresses.ts";

const base64 = (text: string) => Buffer.from(text).toString("base64");
const fromBase64 = (text: string) => Buffer.from(text, "base64").toString();

/** `$(NAME)` is replaced if it is known, and `$$` is one `$`. */
export function expand(text: string, variables: Map<string, string>): string {
  return text.replace(/\$\$|\$\(([^)]*)\)/g, (all, name) => (all === "$$" ? "$" : (variables.get(name) ?? all)));
}

function field(pod, path: string): string {
  const [, map, key] = path.match(/^metadata\.(\w+)\['(.+)'\]$/) ?? [];
  const value = map ? pod.metadata[map]?.[key] : path.split(".").reduce((part, step) => part?.[step], pod);
  return Array.isArray(value) ? value.map(({ ip }) => ip).join(",") : (value ?? "");
}

/** The keys of a ConfigMap or Secret, each in base64. */
async function dataOf(client: KubeClient, pod, kind, { name, optional }): Promise<Record<string, string>> {
  const object = await client.get(kind, { name, namespace: pod.metadata.namespace });
  if (!object && !optional) throw new Error(`${kind.kind} "${name}" not found`);
  if (kind === kinds.Secret) return object?.data ?? {};
  const texts = Object.entries(object?.data ?? {}).map(([key, text]) => [key, base64(text)]);
  return { ...Object.fromEntries(texts), ...object?.binaryData };
}

export async function variablesOf(client: KubeClient, pod, { env = [], envFrom = [] }): Promise<Map<string, string>> {
  const variables = new Map([
    ["KUBERNETES_SERVICE_HOST", API_SERVICE],
    ["KUBERNETES_SERVICE_PORT", "443"],
  ]);
  const read = (secret, configMap) => dataOf(client, pod, secret ? kinds.Secret : kinds.ConfigMap, secret ?? configMap);
  for (const { prefix = "", secretRef, configMapRef } of envFrom) {
    for (const [key, value] of Object.entries(await read(secretRef, configMapRef))) {
      variables.set(prefix + key, fromBase64(value));
    }
  }
  for (const { name, value = "", valueFrom } of env) {
    const { fieldRef, secretKeyRef, configMapKeyRef } = valueFrom ?? {};
    if (!valueFrom) variables.set(name, expand(value, variables));
    else if (fieldRef) variables.set(name, field(pod, fieldRef.fieldPath));
    else {
      const { key, optional } = secretKeyRef ?? configMapKeyRef;
      const found = (await read(secretKeyRef, configMapKeyRef))[key];
      if (found !== undefined) variables.set(name, fromBase64(found));
      else if (!optional) throw new Error(`couldn't find key ${key} for the variable ${name}`);
    }
  }
  return variables;
}

async function tokenOf(client: KubeClient, { metadata, spec }, { expirationSeconds, audience }): Promise<string> {
  const account = { name: spec.serviceAccountName, namespace: metadata.namespace, subresource: "token" };
  const boundObjectRef = { apiVersion: "v1", kind: "Pod", name: metadata.name, uid: metadata.uid };
  const body = { spec: { expirationSeconds, audiences: audience ? [audience] : [], boundObjectRef } };
  return (await client.json({ method: "POST", path: pathOf(kinds.ServiceAccount, account), body })).status.token;
}

async function filesOf(client: KubeClient, pod, { configMap, secret, downwardAPI, serviceAccountToken }) {
  if (serviceAccountToken) return [[serviceAccountToken.path, base64(await tokenOf(client, pod, serviceAccountToken))]];
  if (downwardAPI) return downwardAPI.items.map(({ path, fieldRef }) => [path, base64(field(pod, fieldRef.fieldPath))]);
  const source = configMap ?? { name: secret.secretName, ...secret };
  const data = await dataOf(client, pod, configMap ? kinds.ConfigMap : kinds.Secret, source);
  if (!source.items) return Object.entries(data);
  const missing = source.items.find(({ key }) => !(key in data));
  if (missing && !source.optional) throw new Error(`references non-existent key: ${missing.key}`);
  return source.items.flatMap(({ key, path }) => (key in data ? [[path, data[key]]] : []));
}

/** The calls of node:fs that fill `folder` with a ConfigMap, a Secret, or what is projected. */
export async function fileCalls(client: KubeClient, pod, volume, folder: string): Promise<unknown[][]> {
  const { defaultMode } = volume.projected ?? volume.configMap ?? volume.secret ?? volume.downwardAPI;
  const group = pod.spec.securityContext?.fsGroup ?? 0;
  const files = await Promise.all(
    (volume.projected?.sources ?? [volume]).map((source) => filesOf(client, pod, source)),
  );
  return files.flat().flatMap(([name, content]) => {
    const path = join(folder, name);
    return [
      ["mkdirSync", dirname(path), { recursive: true }],
      ["writeFileSync", path, content, "base64"],
      ["chownSync", path, 0, group],
      ["chmodSync", path, group ? defaultMode | 0o440 : defaultMode],
    ];
  });
}
