/** LINSTOR's `linstor-database`, run in a pod that is the controller's own in all but its command. */
import { createHash } from "node:crypto";
import { describeUnready, isReady } from "../../decide/pods.ts";
import type { Container, PodSpec } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { exec } from "../../kube/streams.ts";
import { COMPONENT } from "../../render/names.ts";
import { emptyDir, mount, READ_ONLY } from "../../render/pod.ts";
import { type Run, waitUntilClear } from "../common/run.ts";
import { MOVE_MARK } from "../common/stored-database.ts";
import { CONFIG_DIRECTORY, CONFIG_FILE, type ControllerSetup } from "./installation.ts";

/** The pod, and the ConfigMap that it imports with. That also marks the move as under way. */
export const TOOL = MOVE_MARK;
export const TARGET_CONFIG = { [CONFIG_FILE]: '[db]\nconnection_url = "k8s"\n' };

const PROGRAM = "/usr/share/linstor-server/bin/linstor-database";
const WORK = "/zea/work";
const TARGET_DIRECTORY = "/zea/target";
const EXPORT = `${WORK}/export.json`;
/** As Base64, a part must fit the limit on a command's output. */
const PART_BYTES = 8 << 20;

/** On the controller's node, which has its very image and any volume that the database is in. */
export function toolPodSpec({ pod, container }: ControllerSetup, nodeName: string | undefined): PodSpec {
  const { args, ports, livenessProbe, readinessProbe, startupProbe, lifecycle, ...same } = container;
  const tool: Container = {
    ...same,
    imagePullPolicy: "IfNotPresent",
    command: ["sleep", "infinity"],
    // The program writes its logs below the working directory.
    workingDir: WORK,
    volumeMounts: [
      ...(container.volumeMounts ?? []),
      mount("zea-work", WORK),
      mount("zea-target", TARGET_DIRECTORY, READ_ONLY),
    ],
  };
  const { initContainers, affinity, topologySpreadConstraints, readinessGates, ...rest } = pod;
  return {
    ...rest,
    nodeName,
    restartPolicy: "Never",
    terminationGracePeriodSeconds: 1,
    // A sidecar may be the way to the database.
    initContainers: initContainers?.filter(({ restartPolicy }) => restartPolicy === "Always"),
    containers: [tool, ...pod.containers.filter((other) => other !== container)],
    volumes: [...(pod.volumes ?? []), emptyDir("zea-work"), { name: "zea-target", configMap: { name: TOOL } }],
  };
}

export function sha256(content: string | Uint8Array): string {
  return createHash("sha256").update(content).digest("hex");
}

export class Tool {
  readonly #run: Run;
  readonly #pod: { name: string; namespace: string };
  readonly #censor: (text: string) => string;

  constructor(run: Run, namespace: string, censor: (text: string) => string) {
    this.#run = run;
    this.#pod = { name: TOOL, namespace };
    this.#censor = censor;
  }

  /** It has none of the controller's labels, so no Service, ReplicaSet or operator takes it for one. */
  async start(spec: PodSpec): Promise<void> {
    const { client } = this.#run;
    await client.create({ apiVersion: "v1", kind: "Pod", metadata: this.#pod, spec });
    await waitUntilClear(this.#run, async () => {
      const pod = await client.get(kinds.Pod, this.#pod);
      return pod ? !isReady(pod) && describeUnready(pod) : `pod ${TOOL} was deleted`;
    });
  }

  /** An import goes on in the pod when this process is killed. It has ended only once the pod is gone. */
  async remove(): Promise<void> {
    const { client } = this.#run;
    await client.delete(kinds.Pod, this.#pod);
    await waitUntilClear(this.#run, async () => (await client.get(kinds.Pod, this.#pod)) && `pod ${TOOL} is stopping`);
  }

  /** Gives the export, and the digest that it has in the pod. */
  async export(): Promise<{ content: Buffer; digest: string }> {
    await this.#exec(PROGRAM, "export-db", "-c", CONFIG_DIRECTORY, EXPORT);
    const [digest = ""] = (await this.#exec("sha256sum", EXPORT)).split(" ");
    await this.#exec("split", "-b", String(PART_BYTES), EXPORT, `${WORK}/part-`);
    const names = (await this.#exec("ls", WORK)).split("\n").filter((name) => name.startsWith("part-"));
    const parts: Buffer[] = [];
    for (const name of names.sort()) parts.push(Buffer.from(await this.#exec("base64", `${WORK}/${name}`), "base64"));
    return { content: Buffer.concat(parts), digest };
  }

  /** An import empties its target first. With a configuration of its own, that can never be the old database. */
  async import(): Promise<void> {
    const settings = await this.#exec("cat", `${TARGET_DIRECTORY}/${CONFIG_FILE}`);
    if (settings !== TARGET_CONFIG[CONFIG_FILE])
      throw new Error(`ConfigMap ${TOOL} was changed, so nothing is imported`);
    await this.#exec(PROGRAM, "import-db", "-c", TARGET_DIRECTORY, EXPORT);
  }

  async #exec(...command: string[]): Promise<string> {
    const { client, timeoutMs } = this.#run;
    const target = { ...this.#pod, container: COMPONENT.controller };
    const { code, stdout, stderr } = await exec(client, target, command, { timeoutMs });
    if (code === 0) return stdout;
    // Of a Java stack trace, only the messages say anything.
    const lines = this.#censor(`${stdout}\n${stderr}`)
      .split("\n")
      .filter((line) => line.trim() && !/^\s+(at |\.\.\. )/.test(line));
    throw new Error([`${command.slice(0, 2).join(" ")} exited with code ${code}:`, ...lines.slice(-8)].join("\n  "));
  }
}
