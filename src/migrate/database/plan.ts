/** Looks at everything that could spoil a move, and changes nothing. */
import { randomUUID } from "node:crypto";
import { isReady } from "../../decide/pods.ts";
import { imageOf } from "../../decide/versions.ts";
import type { KubeClient } from "../../kube/client.ts";
import { refOf } from "../../kube/model/object.ts";
import type { PodSpec } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { COMPONENT, DATABASE_GROUP } from "../../render/names.ts";
import { messageOf } from "../../runtime/errors.ts";
import { counted } from "../../runtime/model/words.ts";
import { backendOf } from "../common/database-url.ts";
import { type Inventory, takeInventory } from "../common/inventory.ts";
import { livePods, podGroupOf, type WithLinstor } from "../common/run.ts";
import { rowsOf, tablesOf } from "../common/stored-database.ts";
import { findOperators } from "../v1/live.ts";
import { sourceObstacle, versionObstacle } from "./guards.ts";
import {
  type ControllerSetup,
  type Installation,
  isV1,
  listOwners,
  readSetup,
  replicasOf,
  titleOf,
} from "./installation.ts";
import { policyObstacle } from "./policy.ts";
import { TOOL, toolPodSpec } from "./tool.ts";

/** All that a later process needs to carry on. It holds the old database's password. */
export type Move = {
  id: string;
  installation: Installation;
  url: string;
  password?: string | undefined;
  replicas?: number | undefined;
  image: string | undefined;
  toolPod: PodSpec;
  before: Inventory;
  /** The CRDs of the target are this move's own from here on. */
  importStarted?: boolean;
  /** Set once the import is checked: a digest of the volumes in the target. */
  imported?: string | undefined;
  exportFile?: string;
  rollingBack?: boolean;
};

export type Plan = { is: "done" } | { is: "blocked"; obstacles: string[] } | { is: "ready"; move: Move };

export async function planMove(client: KubeClient, installation: Installation, linstor: WithLinstor): Promise<Plan> {
  const { namespace } = installation;
  const setup = await readSetup(client, installation);
  const mark = await client.get(kinds.ConfigMap, { name: TOOL, namespace });
  if (mark) {
    const remedy = "give that as --state-dir. If it is lost, see docs/migrate/move-the-database.md";
    return { is: "blocked", obstacles: [`a move is under way with its state in ${mark.data?.state}; ${remedy}`] };
  }
  if (backendOf(setup.url) === "k8s") return { is: "done" };

  const { image } = setup.container;
  const pods = await livePods(client, podGroupOf(setup.deployment));
  const before = await linstor(takeInventory).catch(messageOf);
  const operators = isV1(installation) ? await findOperators(client, namespace) : [];
  const obstacles = [
    sourceObstacle(setup),
    typeof before === "string"
      ? `the controller must run, so that its nodes and volumes can be recorded: ${before}`
      : versionObstacle(setup.url, before.version),
    pods.some(({ spec }) => imageOf(spec, COMPONENT.controller) !== image) &&
      "the controller is changing its image; let that finish, since export and import need the version that runs",
    operators.length > 0 &&
      operators.every(({ spec }) => spec?.replicas === 0) &&
      "Operator v1 is scaled to 0, and has to stop and reconfigure the controller; scale it up",
    await passphraseObstacle(client, setup, namespace),
    (await conflictingOwner(client, installation)) ?? (await targetInUse(client)),
    await policyObstacle(client, installation),
  ].filter((obstacle) => typeof obstacle === "string");
  if (obstacles.length > 0 || typeof before === "string") {
    return { is: "blocked", obstacles };
  }
  const { url, password } = setup;
  const toolPod = toolPodSpec(setup, pods.find(isReady)?.spec?.nodeName);
  const replicas = replicasOf(setup.owner);
  return {
    is: "ready",
    move: { id: randomUUID(), installation, url, password, replicas, image, toolPod, before },
  };
}

/** A controller that is stopped would not start again without the Secret. */
async function passphraseObstacle(
  client: KubeClient,
  setup: ControllerSetup,
  namespace: string,
): Promise<string | undefined> {
  const reference = setup.container.env?.find(({ name }) => name === "MASTER_PASSPHRASE")?.valueFrom?.secretKeyRef;
  if (!reference?.name) return undefined;
  const secret = await client.get(kinds.Secret, { name: reference.name, namespace });
  if (secret?.data?.[reference.key]) return undefined;
  return `Secret ${namespace}/${reference.name} with the passphrase is gone, and only the running controller still has it; restore it from MASTER_PASSPHRASE in that pod's environment`;
}

/** Another installation that uses the cluster's one `k8s` database, or may. */
export async function conflictingOwner(client: KubeClient, { uid }: Installation): Promise<string | undefined> {
  const conflict = (await listOwners(client)).find(
    ({ metadata, spec }) =>
      metadata.uid !== uid && (!metadata.namespace || backendOf(String(spec?.dbConnectionURL)) === "k8s"),
  );
  return conflict && `a cluster has room for one LINSTOR database, and ${titleOf(refOf(conflict))} claims it`;
}

export async function targetInUse(client: KubeClient): Promise<string | undefined> {
  if ((await tablesOf(client)).length === 0) return undefined;
  const rows = await rowsOf(client, ["nodes", "resourcedefinitions"]);
  const count = (table: string, noun: string): string => counted(rows.get(table)?.length ?? 0, noun);
  const content = `${count("nodes", "node")} and ${count("resourcedefinitions", "volume")}`;
  return `Kubernetes already holds a LINSTOR database with ${content}, which an import would erase; if it is of no value, save it with \`zea backup create\` and delete the CRDs of ${DATABASE_GROUP}`;
}
