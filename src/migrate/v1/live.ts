/** Operator v1 as it runs in a cluster. */
import { isReady } from "../../decide/pods.ts";
import { type KubeClient, unlessAbsent } from "../../kube/client.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { Deployment } from "../../kube/model/types.generated.ts";
import { kinds, namespaced, type Stored } from "../../kube/resources.ts";
import { portForward } from "../../kube/streams.ts";
import { LinstorClient } from "../../linstor/client.ts";
import { PORT } from "../../render/names.ts";
import { livePods, type PodGroup, podGroupOf, type WithLinstor } from "../common/run.ts";
import type { ClusterContext } from "./convert.ts";
import { roleOf, V1_GROUPS, V1_KINDS } from "./kinds.ts";

export type V1Object = Stored<KubeObject & { spec?: Record<string, unknown> }>;

/** In both groups, and in all namespaces unless one is given. */
export async function listV1(client: KubeClient, namespace?: string): Promise<V1Object[]> {
  const found = new Map<string, V1Object>();
  for (const apiVersion of V1_GROUPS.flatMap((group) => [`${group}/v1`, `${group}/v1alpha1`])) {
    for (const kind of Object.values(V1_KINDS).flat()) {
      const objects = await unlessAbsent(client.list(namespaced<V1Object>(apiVersion, kind), { namespace }));
      // A CRD may serve one object in both versions.
      for (const object of objects ?? []) if (!found.has(object.metadata.uid)) found.set(object.metadata.uid, object);
    }
  }
  return [...found.values()];
}

/** The pods of the workloads that these objects own. */
export async function podGroupsOf(client: KubeClient, owners: V1Object[]): Promise<PodGroup[]> {
  const groups: PodGroup[] = [];
  for (const { metadata } of owners) {
    const scope = { namespace: metadata.namespace };
    const workloads = [
      ...(await client.list(kinds.Deployment, scope)),
      ...(await client.list(kinds.DaemonSet, scope)),
      ...(await client.list(kinds.StatefulSet, scope)),
    ];
    const owned = workloads.filter((one) => one.metadata.ownerReferences?.some(({ uid }) => uid === metadata.uid));
    groups.push(...owned.map(podGroupOf));
  }
  return groups;
}

export async function clusterContextOf(
  client: KubeClient,
  objects: V1Object[],
  namespace: string,
): Promise<ClusterContext> {
  const nodes = new Map((await client.list(kinds.Node)).map((node) => [node.metadata.name, node]));
  const running: ClusterContext["running"] = [];
  for (const set of objects.filter(({ kind }) => roleOf(kind) === "satellites")) {
    for (const group of await podGroupsOf(client, [set])) {
      for (const { spec } of await livePods(client, group)) {
        const node = nodes.get(spec?.nodeName ?? "");
        if (node) running.push({ node, set: set.metadata.name });
      }
    }
  }
  const [storageClasses, volumes] = [await client.list(kinds.StorageClass), await client.list(kinds.PersistentVolume)];
  return { namespace, running, storageClasses, volumes };
}

/** Whatever the release is called, the operator's container has this name or image, and v2 has no such variable. */
export async function findOperators(client: KubeClient, watched: string): Promise<Stored<Deployment>[]> {
  return (await client.list(kinds.Deployment)).filter(({ metadata, spec }) =>
    spec?.template.spec?.containers.some(({ name, image, env }) => {
      const watch = env?.find((variable) => variable.name === "WATCH_NAMESPACE");
      if (!watch || !/(piraeus|linstor)-operator/.test(`${name} ${image}`)) return false;
      if (watch.valueFrom?.fieldRef?.fieldPath === "metadata.namespace") return metadata.namespace === watched;
      return !watch.value || watch.value.split(",").includes(watched);
    }),
  );
}

/** Through a port-forward to the controller's pods, of which only the leader listens, unless `url` is given. */
export function v1Linstor(client: KubeClient, controller: V1Object | undefined, url: string | undefined): WithLinstor {
  return async (use) => {
    const { name = "", namespace = "" } = controller?.metadata ?? {};
    const { linstorHttpsControllerSecret: https, linstorHttpsClientSecret: secretName } = controller?.spec ?? {};
    const secret =
      https && secretName && !url?.startsWith("http://")
        ? await client.get(kinds.Secret, { name: String(secretName), namespace })
        : undefined;
    const pem = (key: string): Buffer => Buffer.from(secret?.data?.[key] ?? "", "base64");
    const tls = secret && { ca: pem("ca.crt"), cert: pem("tls.crt"), key: pem("tls.key") };
    const urls = url ?? (https ? `https://${name}.${namespace}.svc:${PORT.secureApi}` : `http://${name}:${PORT.api}`);

    const groups = controller && !url ? await podGroupsOf(client, [controller]) : [];
    const pods = (await Promise.all(groups.map((group) => livePods(client, group)))).flat().filter(isReady);
    let failure: unknown = new Error("no pod of the LINSTOR controller is ready; mend that, or give --linstor-url");
    for (const pod of url ? [undefined] : pods) {
      const connect = pod && ((port: number) => portForward(client, { name: pod.metadata.name, namespace }, port));
      const linstor = new LinstorClient({ urls, tls, connect });
      try {
        return await use(linstor);
      } catch (error) {
        failure = error;
      } finally {
        linstor.close();
      }
    }
    throw failure;
  };
}

/** Operator v1 registers each pod of the controller as a node, and a pod's name is random. */
export async function requireOwnLinstor(client: KubeClient, controller: V1Object, linstor: WithLinstor): Promise<void> {
  const groups = await podGroupsOf(client, [controller]);
  const pods = (await Promise.all(groups.map((group) => livePods(client, group)))).flat();
  const nodes = await linstor((one) => one.listNodes());
  if (pods.some(({ metadata }) => nodes.some(({ name }) => name.toLowerCase() === metadata.name))) return;
  throw new Error(
    "the LINSTOR at --linstor-url has no pod of this cluster's controller among its nodes, so it may be another cluster's; check the address, or leave it out",
  );
}
