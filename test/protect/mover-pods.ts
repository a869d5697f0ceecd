// Stands in for the scheduler and the kubelet of movers. The real mover runs outside a container, on the files behind block volumes.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { kinds, pathOf } from "../../src/kube/resources.ts";
import { follow, startQueue } from "../../src/sandbox/context.ts";
import { NAMESPACE as namespace } from "../local/support.ts";
import { startMover } from "../support/mover.ts";
import { program } from "../support/programs.ts";
import { restic } from "../support/restic.ts";

export async function fileOf(local, node, claim: { name: string; namespace: string }) {
  const { spec } = await local.client.get(kinds.PersistentVolumeClaim, claim);
  const { volumeHandle } = (await local.client.get(kinds.PersistentVolume, { name: spec.volumeName })).spec.csi;
  return join(
    local.directoryOf(node),
    readdirSync(local.directoryOf(node)).find((one) => one.includes(volumeHandle)),
  );
}

/** `logs` gets each pod's output. */
export async function runMoverPods(local, node, logs: Map<string, string>) {
  const { client, context } = local;
  /** `intercept` may answer `hang` or `die` for a job. `begun` has each job's kind. */
  const self = { intercept: (_job) => undefined, begun: [] };

  async function work(name) {
    const target = { name, namespace };
    const pod = await client.get(kinds.Pod, target);
    if (pod?.metadata.deletionTimestamp)
      await client.delete(kinds.Pod, target, { gracePeriodSeconds: 0, uid: pod.metadata.uid });
    if (pod?.status.phase !== "Pending" || pod.metadata.deletionTimestamp) return "onChange";
    const volume = (wanted) => pod.spec.volumes.find((one) => one.name === wanted);
    const secret = await client.get(kinds.Secret, { name: volume("job").secret.secretName, namespace });
    if (!secret) return { afterMs: 100 };
    const { "job.json": text, ...keys } = Object.fromEntries(
      Object.entries(secret.data).map(([key, value]) => [key, atob(value)]),
    );
    const job = JSON.parse(text);
    const [{ volumeMounts, volumeDevices = [] }] = pod.spec.containers;
    for (const { name, devicePath } of volumeDevices) {
      const device = [job.from, job.to].find((one) => one?.path === devicePath);
      device.path = await fileOf(local, node, { name: volume(name).persistentVolumeClaim.claimName, namespace });
    }
    const store = volumeMounts.find(({ mountPath }) => mountPath === job.repository?.url);
    if (store) job.repository.url = join(volume(store.name).hostPath.path, store.subPath);

    const body = { metadata: { name }, target: { name: node } };
    await client.send({ method: "POST", path: pathOf(kinds.Pod, { ...target, subresource: "binding" }), body });
    const setStatus = (status) => client.patch(kinds.Pod, { ...target, subresource: "status" }, "merge", { status });
    await setStatus({ phase: "Running" });
    self.begun.push(job.do);
    const fate = self.intercept(job);
    if (fate === "hang") return "onChange";
    const { code, verdict, lines } =
      fate === "die"
        ? { code: 137, lines: [] }
        : await startMover({ restic, mover: program("mover"), folder: local.folder, keys, job }).ended;
    logs.set(name, lines.map((line) => JSON.stringify(line)).join("\n"));
    const state = { terminated: { exitCode: code, message: JSON.stringify(verdict) } };
    await setStatus({
      phase: code ? "Failed" : "Succeeded",
      containerStatuses: [{ name: "mover", image: "zea", imageID: "", ready: false, restartCount: 0, state }],
    });
    return "onChange";
  }
  const queue = startQueue(context, "the movers' kubelet", work);
  (await follow(context, kinds.Pod, { namespace })).onChange((pod) => pod && queue.add(pod.metadata.name));
  return self;
}
