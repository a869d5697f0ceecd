/** The pieces that the components' pods are made of. */
import type { KubeObject } from "../kube/model/object.ts";
import type {
  Container,
  EnvVar,
  PodSpec,
  Probe,
  SecurityContext,
  Toleration,
  Volume,
  VolumeMount,
} from "../kube/model/types.generated.ts";
import { ANNOTATION, LABEL } from "./names.ts";

export const RESTRICTED_CONTEXT: SecurityContext = { readOnlyRootFilesystem: true, capabilities: { drop: ["ALL"] } };
export const PRIVILEGED: SecurityContext = { privileged: true, readOnlyRootFilesystem: true };

export function privilegedWith(...add: string[]): SecurityContext {
  return { ...PRIVILEGED, capabilities: { add, drop: ["ALL"] } };
}

export function env(values: Record<string, string>): EnvVar[] {
  return Object.entries(values).map(([name, value]) => ({ name, value }));
}

/** A user's text as a variable's value, in which the kubelet would expand `$(NAME)` and turn `$$` into `$`. */
export function literal(text: string): string {
  return text.replaceAll("$", () => "$$");
}

export function fieldEnv(name: string, fieldPath: string): EnvVar {
  return { name, valueFrom: { fieldRef: { apiVersion: "v1", fieldPath } } };
}

export const JAVA_OPTS: EnvVar = { name: "JAVA_OPTS", value: "-Djdk.tls.acknowledgeCloseNotify=true" };

export type Flag = { arg: string; env: EnvVar[] };

/** `--name=$(VARIABLE)`. A patch can change one variable, whereas it would have to replace `args` whole. */
export function flag(name: string, variable: string | EnvVar, value = ""): Flag {
  const source = typeof variable === "string" ? { name: variable, value } : variable;
  return { arg: `--${name}=$(${source.name})`, env: [source] };
}

export function withFlags(container: Container, flags: Flag[]): Container {
  return {
    ...container,
    args: [...(container.args ?? []), ...flags.map(({ arg }) => arg)],
    env: [...flags.flatMap((each) => each.env), ...(container.env ?? [])],
  };
}

export function mount(name: string, mountPath: string, more?: Partial<VolumeMount>): VolumeMount {
  return { name, mountPath, ...more };
}

export const READ_ONLY = { readOnly: true };

export function hostPath(name: string, path: string, type = "Directory"): Volume {
  return { name, hostPath: { path, type } };
}

export function emptyDir(name: string): Volume {
  return { name, emptyDir: {} };
}

export function httpProbe(path: string, port: string | number, more?: Probe): Probe {
  return { httpGet: { path, port }, ...more };
}

/** A startup probe's settings that allow five minutes. */
export const SLOW_STARTUP: Probe = { failureThreshold: 30, periodSeconds: 10 };

/** The taints that fail-over puts on a node. Storage has to keep running there, or the node never recovers. */
export const FAILOVER_TOLERATIONS: Toleration[] = ["force-io-error", "lost-quorum"].map((name) => ({
  key: `drbd.linbit.com/${name}`,
  operator: "Exists",
  effect: "NoSchedule",
}));

/**
 * For the pods without which no volume can be attached, in place of the usual five minutes. An unreachable node has
 * been silent for most of a minute already, whereas one that is not ready may only be restarting its runtime.
 */
export const QUICK_EVICTION_TOLERATIONS: Toleration[] = Object.entries({ unreachable: 5, "not-ready": 30 }).map(
  ([name, tolerationSeconds]) => ({
    key: `node.kubernetes.io/${name}`,
    operator: "Exists",
    effect: "NoExecute",
    tolerationSeconds,
  }),
);

/** A later toleration of the same taints takes the place of the earlier one, so `tolerationSeconds` can be changed. */
export function mergeTolerations(...lists: (Toleration[] | undefined)[]): Toleration[] {
  const identity = ({ key, operator, value, effect }: Toleration): string =>
    JSON.stringify([key ?? "", operator || "Equal", value ?? "", effect ?? ""]);
  return [...new Map(lists.flatMap((list) => list ?? []).map((each) => [identity(each), each])).values()];
}

export function componentLabel(component: string): Record<string, string> {
  return { [LABEL.component]: component };
}

/** A Deployment or DaemonSet whose name is also its component label. */
export function workload(kind: "Deployment" | "DaemonSet", name: string, pod: PodSpec, more?: object): KubeObject {
  const labels = componentLabel(name);
  // With `ktls-utils` in front, the satellite is not the first container of its pod.
  const main = pod.containers.find((container) => container.name === name) ?? pod.containers[0];
  return {
    apiVersion: "apps/v1",
    kind,
    metadata: { name, labels },
    spec: {
      ...more,
      selector: { matchLabels: labels },
      template: {
        metadata: { labels, annotations: { [ANNOTATION.defaultContainer]: main?.name } },
        // A shared process namespace has the pause container reap the children that LINSTOR's tools leave behind.
        spec: { serviceAccountName: name, enableServiceLinks: false, shareProcessNamespace: true, ...pod },
      },
    },
  };
}

export function configMap(name: string, component: string, data?: Record<string, string>): KubeObject {
  return {
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { name, labels: componentLabel(component) },
    ...(data && { data }),
  };
}
