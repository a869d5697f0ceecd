/** Looks at everything that could spoil the replacement of Operator v1, and changes nothing. */
import { X509Certificate } from "node:crypto";
import { clusterKind, type LinstorCluster } from "../../api/cluster.ts";
import { apiVersion } from "../../api/fields.ts";
import { isReady } from "../../decide/pods.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import { isOlder, releaseOf } from "../../kube/model/release.ts";
import type { Node } from "../../kube/model/types.generated.ts";
import { clusterScoped, kinds, namespaced, resourceOf, type Stored } from "../../kube/resources.ts";
import { LABEL, OPERATOR_ACCOUNT, OPERATOR_LEASE } from "../../render/names.ts";
import { placeSatellite } from "../../render/placement.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { some } from "../../runtime/model/words.ts";
import { backendOf } from "../common/database-url.ts";
import { type Inventory, namesOf, takeInventory } from "../common/inventory.ts";
import type { PodGroup, WithLinstor } from "../common/run.ts";
import { MOVE_MARK, rowsOf } from "../common/stored-database.ts";
import { apiHosts } from "./controller.ts";
import type { Conversion } from "./convert.ts";
import { OLDEST_UPGRADABLE } from "./draft.ts";
import { roleOf } from "./kinds.ts";
import { findOperators, podGroupsOf, type V1Object } from "./live.ts";
import { networkObstacles } from "./network-check.ts";
import { poolObstacles } from "./pool-check.ts";

export const clusters = clusterScoped<LinstorCluster>(apiVersion, clusterKind.kind);

/** All that a later process needs to carry on, when v1's objects may be gone. It holds secrets. */
export type Replacement = {
  /** The UID of the namespace `kube-system`, which tells one cluster from another. */
  clusterId: string | undefined;
  namespace: string;
  old: V1Object[];
  operators: { name: string; namespace: string; replicas: number }[];
  pods: PodGroup[];
  /** Secrets and ConfigMaps, as they are to be in Zea's namespace. */
  copies: KubeObject[];
  manifests: KubeObject[];
  before: Inventory;
  /** Whether LINSTOR's database is in Kubernetes, and so can be saved. */
  savesDatabase: boolean;
  databaseSaved?: boolean;
};

export type Proposal = { old: V1Object[]; conversion: Conversion; manifests: KubeObject[]; namespace: string };

export async function clusterIdOf(client: KubeClient): Promise<string | undefined> {
  return (await client.get(kinds.Namespace, { name: "kube-system" }))?.metadata.uid;
}

/** Why nothing would take v1's place. A pod counts too, as this machine's clock may differ from the cluster's. */
export async function whyZeaIsAbsent(client: KubeClient, namespace: string, clock: Clock): Promise<string | undefined> {
  const pods = await client.list(kinds.Pod, { namespace, labelSelector: `${LABEL.component}=${OPERATOR_ACCOUNT}` });
  const lease = await client.get(kinds.Lease, { name: OPERATOR_LEASE, namespace });
  const { holderIdentity, renewTime = "", leaseDurationSeconds = 0 } = lease?.spec ?? {};
  const leads = holderIdentity && Date.parse(renewTime) + leaseDurationSeconds * 1000 > clock.date().getTime();
  if (leads || pods.some(isReady)) return undefined;
  return `Zea's operator has no ready pod in namespace ${namespace} and holds no Lease there, so nothing would take v1's place; start it, with --leader-elect if it runs outside the cluster`;
}

/** Gives the obstacles, or if there is none, the replacement. */
export async function preflight(
  client: KubeClient,
  proposal: Proposal,
  linstor: WithLinstor,
  clock: Clock,
): Promise<string[] | Replacement> {
  const { old, conversion, manifests, namespace } = proposal;
  const home = old[0]?.metadata.namespace ?? namespace;
  const cluster = manifests.find(({ kind }) => kind === clusterKind.kind) as LinstorCluster | undefined;
  if (!cluster) return ["the manifests hold no LinstorCluster"];
  const before = await linstor(takeInventory).catch(messageOf);
  const moving = await client.get(kinds.ConfigMap, { name: MOVE_MARK, namespace: home });
  const { copies, obstacles: lacking } = await findCopies(client, conversion.needs, home, cluster, namespace);
  const absence = await whyZeaIsAbsent(client, namespace, clock);
  const nodes = await client.list(kinds.Node);
  const obstacles = [
    ...(await databaseObstacles(client, proposal, cluster)),
    ...(await zeaObstacles(client, manifests, namespace)),
    ...(absence ? [absence] : []),
    ...lacking,
    ...(moving ? ["`zea migrate database` has not finished; run it again"] : []),
    ...(typeof before === "string"
      ? [`the controller must run, so that its nodes and volumes can be recorded: ${before}`]
      : [
          ...linstorObstacles(before, cluster, nodes),
          ...poolObstacles(before, cluster, manifests, nodes),
          ...networkObstacles(before, cluster, manifests, nodes),
        ]),
  ];
  if (obstacles.length > 0 || typeof before === "string") return obstacles;

  const operators = (await findOperators(client, home)).map(({ metadata, spec }) => ({
    name: metadata.name,
    namespace: metadata.namespace ?? home,
    replicas: spec?.replicas ?? 1,
  }));
  const [clusterId, pods] = [await clusterIdOf(client), await podGroupsOf(client, old)];
  const savesDatabase = backendOf(conversion.databaseUrl) === "k8s";
  return { clusterId, namespace, old, operators, pods, copies, manifests, before, savesDatabase };
}

async function databaseObstacles(client: KubeClient, proposal: Proposal, cluster: LinstorCluster): Promise<string[]> {
  const { old, conversion } = proposal;
  const hasController = old.some(({ kind }) => roleOf(kind) === "controller");
  if (cluster.spec?.externalController) {
    const why = "the manifests name an external controller, but v1 runs one that would be deleted";
    return hasController ? [`${why}; correct controllerEndpoint, or give --manifests without externalController`] : [];
  }
  if (!hasController) return ["v1 runs no controller, so the manifests need spec.externalController"];
  if (old.some(({ spec }) => spec?.luksSecret) && !cluster.spec?.linstorPassphraseSecret) {
    return ["the manifests lack spec.linstorPassphraseSecret, without which encrypted volumes stay locked"];
  }
  if (conversion.mustMoveDatabase) {
    return ["the new controller cannot read this database; run `zea migrate database` first"];
  }
  if (backendOf(conversion.databaseUrl) === "k8s") {
    const nodes = (await rowsOf(client, ["nodes"])).get("nodes") ?? [];
    return nodes.length > 0 ? [] : ["dbConnectionURL is k8s, but Kubernetes holds no LINSTOR database with any node"];
  }
  const keepsSql = cluster.spec?.patches?.some(({ patch }) => patch.includes("jdbc:"));
  return keepsSql ? [] : ["the manifests lack the patch that keeps the controller on its SQL database"];
}

async function zeaObstacles(client: KubeClient, manifests: KubeObject[], namespace: string): Promise<string[]> {
  const install = `install Zea in namespace ${namespace} first, without a LinstorCluster, or name its namespace with -n`;
  if (!(await client.serves(clusters))) return [`Zea's CRDs are missing; ${install}`];
  const obstacles: string[] = [];
  if (!(await client.get(kinds.Namespace, { name: namespace })))
    obstacles.push(`there is no such namespace; ${install}`);
  for (const { metadata } of await client.list(clusters)) {
    obstacles.push(`there is already a LinstorCluster, ${metadata.name}; two controllers must never share the nodes`);
  }
  for (const manifest of manifests) {
    const title = `${manifest.kind}/${manifest.metadata.name}`;
    if (manifest.kind !== clusterKind.kind && (await client.get(resourceOf(manifest), manifest.metadata))) {
      obstacles.push(`${title} already exists, and would be overwritten; delete or rename it`);
    }
    await client.apply(manifest, { manager: "zea", dryRun: true }).catch((error: unknown) => {
      obstacles.push(`the API server would refuse ${title}: ${messageOf(error)}`);
    });
  }
  return obstacles;
}

function linstorObstacles(before: Inventory, cluster: LinstorCluster, nodes: Stored<Node>[]): string[] {
  const obstacles: string[] = [];
  if (!cluster.spec?.externalController && isOlder(releaseOf(before.version) ?? "0", OLDEST_UPGRADABLE)) {
    obstacles.push(`LINSTOR ${before.version} is older than ${OLDEST_UPGRADABLE}; upgrade to Operator v1.10 first`);
  }
  if (before.offline.length > 0) {
    obstacles.push(`LINSTOR cannot reach ${some(before.offline)}; bring each back, or remove it from LINSTOR`);
  }
  const satellites = new Set(namesOf(before, "node"));
  for (const node of nodes.filter(({ metadata }) => satellites.has(metadata.name))) {
    const { selected, message } = placeSatellite(cluster, node, false);
    if (!selected) obstacles.push(`a node would lose its satellite. ${message}`);
  }
  return obstacles;
}

/** One that is already in Zea's namespace stands, so that a reissued certificate can be put there beforehand. */
async function findCopies(
  client: KubeClient,
  needs: string[],
  home: string,
  { spec }: LinstorCluster,
  namespace: string,
): Promise<{ copies: KubeObject[]; obstacles: string[] }> {
  const [copies, obstacles]: [KubeObject[], string[]] = [[], []];
  for (const need of needs) {
    const [kind = "", name = ""] = need.split("/");
    const resource = namespaced<KubeObject & { data?: Record<string, string> }>("v1", kind);
    const original = await client.get(resource, { name, namespace: home });
    const present = await client.get(resource, { name, namespace });
    const chosen = present ?? (kind === "PersistentVolumeClaim" ? undefined : original);
    if (!chosen) {
      // A pod starts without its pull secret, and charts name one that was never made.
      if (!spec?.imageSource?.pullSecrets?.includes(name))
        obstacles.push(`${need} is missing; create it in ${namespace}`);
      continue;
    }
    if (kind === "PersistentVolumeClaim") continue;
    const { type, data, binaryData, immutable } = chosen;
    copies.push({ apiVersion: "v1", kind, metadata: { name, namespace }, type, data, binaryData, immutable });
    const fault = chosen.metadata.deletionTimestamp && present ? "is being deleted; make it anew" : undefined;
    const problem = fault ?? (kind === "Secret" ? secretFault(name, data, original?.data, spec, namespace) : undefined);
    if (problem) obstacles.push(`${kind} ${chosen.metadata.namespace}/${name} ${problem}`);
  }
  return { copies, obstacles };
}

type Data = Record<string, string> | undefined;

export function secretFault(
  name: string,
  data: Data,
  original: Data,
  spec: LinstorCluster["spec"],
  namespace: string,
): string | undefined {
  if (name === spec?.linstorPassphraseSecret) {
    if (!data?.MASTER_PASSPHRASE) return "has no key MASTER_PASSPHRASE";
    const same = !original || original.MASTER_PASSPHRASE === data.MASTER_PASSPHRASE;
    return same ? undefined : "holds another passphrase than v1's, which would lock every encrypted volume; delete it";
  }
  if (Object.keys(data ?? {}).some((key) => key.endsWith(".jks") || key === "client.cert") && !data?.["tls.crt"]) {
    return "is in the format from before Operator v1.8; give it tls.crt, tls.key and ca.crt";
  }
  if (name !== spec?.apiTLS?.apiSecretName || spec.apiTLS.certManager || spec.externalController) return undefined;
  let certificate: X509Certificate;
  try {
    certificate = new X509Certificate(Buffer.from(data?.["tls.crt"] ?? "", "base64"));
  } catch {
    return "has no certificate in tls.crt";
  }
  const missing = apiHosts(namespace).filter((host) => !certificate.checkHost(host, { subject: "never" }));
  if (missing.length === 0) return undefined;
  return `has a certificate that is not valid for ${missing.join(" and ")}; reissue it from the same CA, as Secret ${namespace}/${name}`;
}
