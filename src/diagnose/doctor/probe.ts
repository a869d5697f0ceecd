/** A pod that reads one node and is removed again. */

import { randomBytes } from "node:crypto";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import type { Named } from "../../kube/model/object.ts";
import type { Pod, PodSpec } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { LABEL } from "../../render/names.ts";
import { literal } from "../../render/pod.ts";
import { messageOf } from "../../runtime/errors.ts";
import { type HostFacts, type HostQuery, hostCommand, readHostFacts } from "./host-facts.ts";
import { endOf, readLog } from "./pods.ts";
import { Failure, poll, withTimeout } from "./trial/wait.ts";

export const PROBE_ROOT = "/host";
/** Enough to pull LINSTOR's image over a slow line. */
const DEADLINE_SECONDS = 300;

export type Probe = {
  node: string;
  namespace: string;
  image: string;
  pullSecrets: PodSpec["imagePullSecrets"];
  questions: HostQuery;
};

/** Only a privileged container may open a disk. */
export const opensDisks = ({ devices, groups }: HostQuery): boolean => devices.length > 0 || groups;

function probePod({ node, namespace, image, pullSecrets, questions }: Probe): Pod & Named {
  const name = `zea-probe-${randomBytes(5).toString("hex")}`;
  const rights = opensDisks(questions)
    ? { privileged: true }
    : { allowPrivilegeEscalation: false, capabilities: { drop: ["ALL"] }, seLinuxOptions: { type: "spc_t" } };
  const container = {
    name: "probe",
    image,
    command: hostCommand(questions).map(literal),
    resources: { requests: { cpu: "10m", memory: "32Mi" }, limits: { memory: "256Mi" } },
    securityContext: { runAsUser: 0, readOnlyRootFilesystem: true, ...rights },
    // Mount the host's root. The runtime would create a missing narrower path, and the probe checks which paths exist.
    volumeMounts: [{ name: "host", mountPath: PROBE_ROOT, readOnly: true, recursiveReadOnly: "IfPossible" }],
  };
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name, namespace, labels: { [LABEL.name]: "zea", [LABEL.component]: "zea-probe" } },
    spec: {
      nodeName: node,
      restartPolicy: "Never",
      activeDeadlineSeconds: DEADLINE_SECONDS,
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      tolerations: [{ operator: "Exists" }],
      ...(pullSecrets && { imagePullSecrets: pullSecrets }),
      containers: [container],
      volumes: [{ name: "host", hostPath: { path: "/", type: "Directory" } }],
    },
  };
}

/** `onLeft` is called for a pod that could not be removed. */
export async function runProbe(
  client: KubeClient,
  probe: Probe,
  signal: AbortSignal,
  onLeft: (pod: Named, error: unknown) => void,
): Promise<HostFacts> {
  signal.throwIfAborted();
  const pod = probePod(probe);
  const target = { name: pod.metadata.name, namespace: probe.namespace };
  let refused = false;
  try {
    // Not abortable: the pod could appear after its removal.
    await client.create(pod).catch((error: unknown) => {
      refused = hasStatus(error, 400, 401, 403, 404, 422);
      throw error;
    });
    const hasEnded = async () => {
      const now = await client.get(kinds.Pod, target, { signal });
      if (!now) throw new Failure("something deleted the pod");
      return endOf(now);
    };
    await poll(hasEnded, withTimeout(DEADLINE_SECONDS * 1000, signal));
    return readHostFacts(await readLog(client, pod, {}, signal), probe.questions);
  } catch (error) {
    // Drop the pod's random name, so that the same error on many nodes merges into one result.
    throw new Error(messageOf(error).replaceAll(target.name, "zea-probe"), { cause: error });
  } finally {
    if (!refused) await client.delete(kinds.Pod, target, { gracePeriodSeconds: 0 }).catch((why) => onLeft(pod, why));
  }
}
