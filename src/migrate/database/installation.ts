/** The LINSTOR controller whose database moves, and how its operator is told to stop it or to point it elsewhere. */

import { parse, stringify } from "smol-toml";
import type { ClusterSpec } from "../../api/cluster.ts";
import { CLUSTERS } from "../../cluster/kinds.ts";
import { type KubeClient, unlessAbsent } from "../../kube/client.ts";
import { isRecord, type ObjectRef, refOf } from "../../kube/model/object.ts";
import type { Container, Deployment, PodSpec } from "../../kube/model/types.generated.ts";
import { clusterScoped, kinds, namespaced, type Resource, type Stored } from "../../kube/resources.ts";
import { COMPONENT } from "../../render/names.ts";
import { backendOf } from "../common/database-url.ts";
import { patchOf } from "../v1/draft.ts";
import { listV1, type V1Object } from "../v1/live.ts";

export const CONFIG_DIRECTORY = "/etc/linstor";
export const CONFIG_FILE = "linstor.toml";

const V1_KIND = "LinstorController";
const MARK = "# Added by zea migrate database.\n";

/** `owner` is a LinstorController of Operator v1, or a LinstorCluster. */
export type Installation = { owner: ObjectRef; uid: string; namespace: string; deployment: string };

export type ControllerSetup = {
  owner: V1Object;
  deployment: Stored<Deployment>;
  pod: PodSpec;
  container: Container;
  configMap: string;
  /** linstor.toml, and what it says of the database. */
  settings: Record<string, unknown>;
  url: string;
  password: string | undefined;
};

export const isV1 = ({ owner }: Installation): boolean => owner.kind === V1_KIND;

export function titleOf({ kind, name, namespace }: ObjectRef): string {
  return `${kind} ${namespace ? `${namespace}/` : ""}${name}`;
}

/** Every object in the cluster that runs a controller. */
export async function listOwners(client: KubeClient): Promise<V1Object[]> {
  const clusters = await unlessAbsent(client.list(CLUSTERS));
  const own = (clusters ?? []).filter(({ spec }) => !spec?.externalController && spec?.controller?.enabled !== false);
  return [...(await listV1(client)).filter(({ kind }) => kind === V1_KIND), ...(own as V1Object[])];
}

/** `namespace` is where a LinstorCluster's pods would be, and `chosen` says that the user has named it. */
export async function findInstallation(client: KubeClient, namespace: string, chosen: boolean): Promise<Installation> {
  const owners = (await listOwners(client)).filter(
    ({ metadata }) => !chosen || (metadata.namespace ?? namespace) === namespace,
  );
  const [owner, other] = owners;
  if (!owner) {
    const where = chosen ? `namespace ${namespace}` : "this cluster";
    throw new Error(`no LinstorController or LinstorCluster runs a controller in ${where}; check the context and -n`);
  }
  if (other) throw new Error(`found ${owners.map(refOf).map(titleOf).join(" and ")}; remove one, or choose with -n`);
  const { name, uid, namespace: home } = owner.metadata;
  const deployment = home ? `${name}-controller` : COMPONENT.controller;
  return { owner: refOf(owner), uid, namespace: home ?? namespace, deployment };
}

export async function readSetup(client: KubeClient, installation: Installation): Promise<ControllerSetup> {
  const { owner: ref, uid, namespace, deployment: name } = installation;
  const owner = await client.get(ownerResource(installation), ref);
  if (owner?.metadata.uid !== uid) {
    throw new Error(`${titleOf(ref)} is not the one that this move began with; check the kubeconfig's context`);
  }
  const deployment = await client.get(kinds.Deployment, { name, namespace });
  const pod = deployment?.spec?.template.spec;
  const container = pod?.containers.find((one) => one.name === COMPONENT.controller);
  if (!deployment || !pod || !container) throw new Error(`there is no controller Deployment ${namespace}/${name}`);

  const mount = container.volumeMounts?.find(({ mountPath }) => mountPath === CONFIG_DIRECTORY);
  const configMap = pod.volumes?.find((volume) => volume.name === mount?.name)?.configMap?.name;
  const hidden = container.volumeMounts?.some(({ mountPath }) => mountPath === `${CONFIG_DIRECTORY}/${CONFIG_FILE}`);
  if (hidden || configMap !== `${name}-config`) {
    throw new Error(
      `the controller does not take ${CONFIG_FILE} from ConfigMap ${name}-config; move its settings there`,
    );
  }
  const text = (await client.get(kinds.ConfigMap, { name: configMap, namespace }))?.data?.[CONFIG_FILE];
  return { owner, deployment, pod, container, configMap, ...readSettings(text ?? "") };
}

export function readSettings(text: string): Pick<ControllerSetup, "settings" | "url" | "password"> {
  let settings: Record<string, unknown>;
  try {
    settings = parse(text);
  } catch {
    // The parser's message would quote the file, passwords included.
    throw new Error(`the controller's ${CONFIG_FILE} is not valid TOML`);
  }
  const { connection_url: url = "", password } = isRecord(settings.db) ? settings.db : {};
  if (typeof url === "object" || typeof password === "object") {
    throw new Error(`the controller's ${CONFIG_FILE} must give db.connection_url and db.password as text`);
  }
  return { settings, url: String(url), password: password === undefined ? undefined : String(password) };
}

/** The number of controllers that the owner asks for, if it does. */
export function replicasOf({ kind, spec }: V1Object): number | undefined {
  return kind === V1_KIND ? (spec?.replicas as number | undefined) : (spec as ClusterSpec)?.controller?.replicas;
}

/** Through the owner, since its operator would undo a change to the Deployment. */
export async function setReplicas(client: KubeClient, installation: Installation, count?: number): Promise<void> {
  const spec = isV1(installation) ? { replicas: count ?? 1 } : { controller: { replicas: count ?? null } };
  const owner = await change(client, installation, { metadata: { uid: installation.uid }, spec });
  if (count !== undefined && replicasOf(owner) !== count) {
    throw new Error(
      "this operator has no spec.controller.replicas to stop the controller with; take over with Zea first",
    );
  }
}

/** Whether the owner asks for the Kubernetes backend, which the ConfigMap may not show yet. */
export function isSwitched({ owner: { kind, spec }, url }: ControllerSetup): boolean {
  if (kind === V1_KIND) return backendOf(String(spec?.dbConnectionURL)) === "k8s";
  return backendOf(url) === "k8s" || ((spec as ClusterSpec).patches ?? []).some(({ patch }) => patch.startsWith(MARK));
}

/** A LinstorCluster gets one more patch, which overrides the user's own whatever its form, and is easy to take back. */
export async function pointAt(client: KubeClient, installation: Installation, url: string): Promise<void> {
  const { owner, settings, configMap } = await readSetup(client, installation);
  const metadata = { resourceVersion: owner.metadata.resourceVersion };
  if (isV1(installation)) {
    await change(client, installation, { metadata: { uid: installation.uid }, spec: { dbConnectionURL: url } });
    return;
  }
  const patches = ((owner.spec as ClusterSpec).patches ?? []).filter(({ patch }) => !patch.startsWith(MARK));
  if (backendOf(url) === "k8s") {
    const data = { [CONFIG_FILE]: stringify({ ...settings, db: { connection_url: url } }) };
    const added = patchOf("ConfigMap", configMap, { data });
    patches.push({ ...added, patch: `${MARK}${added.patch}` });
  }
  await change(client, installation, { metadata, spec: { patches } });
}

function ownerResource({ owner: { apiVersion, kind, namespace } }: Installation): Resource<V1Object> {
  return (namespace ? namespaced : clusterScoped)<V1Object>(apiVersion, kind);
}

function change(client: KubeClient, installation: Installation, patch: object): Promise<V1Object> {
  return client.patch(ownerResource(installation), installation.owner, "merge", patch, { manager: "zea" });
}
