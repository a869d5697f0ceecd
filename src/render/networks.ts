import type { NetworkInterface } from "../api/host.ts";
import { error, type Problem, quote, warning } from "../api/problem.ts";
import { isRecord, type KubeObject } from "../kube/model/object.ts";
import { ensureMap, podOf } from "./unstructured.ts";

const MULTUS_NETWORKS = "k8s.v1.cni.cncf.io/networks";
export const MULTUS_STATUS = "k8s.v1.cni.cncf.io/network-status";

/** The DNS policy keeps the cluster's names resolvable, which the host's resolver would not. */
export const ON_HOST_NETWORK = { hostNetwork: true, dnsPolicy: "ClusterFirstWithHostNet" };

/** `NAMESPACE/NAME`, as Multus reports an attachment. */
export function qualified(attachment: string, namespace: string): string {
  return attachment.includes("/") ? attachment : `${namespace}/${attachment}`;
}

/** Asks Multus for the interfaces' networks, beside those that a patch has asked for. Changes `daemonSet`. */
export function attachNetworks(daemonSet: KubeObject, interfaces: NetworkInterface[], namespace: string): Problem[] {
  const path = ["spec", "networkInterfaces"];
  const wanted = interfaces.flatMap(({ networkAttachment: name }) => (name ? [qualified(name, namespace)] : []));
  const onHost = podOf(daemonSet)?.hostNetwork === true;
  const problems = interfaces.flatMap(({ name, addressFrom }, index) => {
    if (Boolean(addressFrom) === onHost) return [];
    const [where, remedy] = onHost ? ["the host's", "use addressFrom"] : ["the pod", "set hostNetwork: true"];
    return [warning([...path, index], `${quote(name)} cannot be used by a satellite on ${where} network`, remedy)];
  });
  if (wanted.length === 0) return problems;

  const annotations = ensureMap(daemonSet, "spec", "template", "metadata", "annotations");
  const patched = String(annotations[MULTUS_NETWORKS] ?? "").trim();
  const merged = (patched.startsWith("[") ? addToJson : addToList)(patched, [...new Set(wanted)], namespace);
  if (merged === undefined) {
    const message = `a patch sets ${MULTUS_NETWORKS} to ${quote(patched)}, which is not a JSON list of networks`;
    return [error(path, message, "correct the patch")];
  }
  annotations[MULTUS_NETWORKS] = merged;
  return problems;
}

/** Multus's short form: `[NAMESPACE/]NAME[@INTERFACE]`, with commas between. */
function addToList(text: string, wanted: string[], namespace: string): string {
  const listed = text.split(",").flatMap((item) => item.trim() || []);
  const present = listed.map((item) => qualified(item.replace(/@.*/, ""), namespace));
  const missing = wanted.filter((name) => !present.includes(name));
  return missing.length > 0 ? [...listed, ...missing].join(",") : text;
}

function addToJson(text: string, wanted: string[], ownNamespace: string): string | undefined {
  let listed: unknown[];
  try {
    listed = JSON.parse(text);
  } catch {
    return undefined;
  }
  const textOf = (value: unknown): string => (typeof value === "string" ? value : "");
  const present = listed
    .filter(isRecord)
    .map(({ name, namespace }) => `${textOf(namespace) || ownNamespace}/${textOf(name)}`);
  const missing = wanted.filter((name) => !present.includes(name)).map((name) => name.split("/"));
  return missing.length > 0
    ? JSON.stringify([...listed, ...missing.map(([namespace, name]) => ({ name, namespace }))])
    : text;
}
