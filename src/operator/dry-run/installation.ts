/** Finds out, from the cluster, how its operator was started. */
import { runsProgram } from "../../decide/pods.ts";
import { managerOf } from "../../decide/predecessor.ts";
import type { Deployment, ServiceAccount } from "../../kube/model/types.generated.ts";
import { IMAGE_CONFIG_MAP, LABEL, SATELLITE_ACCOUNT } from "../../render/names.ts";
import { wantedAgent } from "../controllers/rollout/agents.ts";
import type { Caches } from "../manager/caches.ts";
import type { Setup } from "./memory-cluster.ts";

export type Installation = {
  /** Undefined if the operator runs in no Deployment of the namespace. */
  setup?: Setup;
  replicas?: number;
  /** Piraeus Operator still runs. */
  predecessor: boolean;
};

export function findOperator(deployments: Deployment[], namespace: string): Installation {
  const predecessor = deployments.some(({ spec }) => spec?.replicas !== 0 && managerOf(spec?.template.spec));
  for (const { spec, status } of deployments) {
    const container = spec?.template.spec?.containers.find((one) => runsProgram(one, "operator"));
    if (!container) continue;
    const environment = Object.fromEntries(container.env?.map(({ name, value }) => [name, value]) ?? []);
    const words = [...(container.command ?? []), ...(container.args ?? [])];
    const setting = (flag: string, variable: string): string | undefined => {
      const at = words.findLastIndex((word) => word.replace(/^--?/, "-").split("=")[0] === `-${flag}`);
      const given = at < 0 ? environment[variable] : (/=(.*)/.exec(words[at] ?? "")?.[1] ?? words[at + 1]);
      return given?.replace(/\$\((\w+)\)/g, (whole, name: string) => environment[name] ?? whole) || undefined;
    };
    const setup = {
      namespace,
      image: setting("image", "ZEA_IMAGE"),
      pullSecret: setting("pull-secret", "PULL_SECRET"),
      imageConfigMap: setting("image-config-map-name", "IMAGE_CONFIG_MAP_NAME") ?? IMAGE_CONFIG_MAP,
      relatedImages: environment,
    };
    return { setup, replicas: status?.availableReplicas ?? 0, predecessor };
  }
  return { predecessor };
}

/** For an operator that runs elsewhere: its settings as they show in what it has written. */
export function inferSetup(caches: Caches, namespace: string): Setup {
  const accounts = caches.owned.find(({ resource }) => resource.kind === "ServiceAccount");
  const account = accounts?.get(SATELLITE_ACCOUNT) as ServiceAccount | undefined;
  const agent = wantedAgent(caches);
  return {
    namespace,
    image: agent?.isZeas ? agent.image : undefined,
    pullSecret: account?.imagePullSecrets?.[0]?.name,
    imageConfigMap: IMAGE_CONFIG_MAP,
    relatedImages: {},
  };
}

/** The version of the operator that last wrote the cluster's objects, as a label can hold it. */
export function writerVersion({ satellites, deployments }: Caches): string | undefined {
  return [...deployments.list(), ...satellites.list()].flatMap(
    ({ metadata }) => metadata.labels?.[LABEL.version] ?? [],
  )[0];
}
