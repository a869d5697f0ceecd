// One run of a container, under crun.
import { randomBytes } from "node:crypto";
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { findImage, imageConfig } from "../bed/images.ts";
import { ociConfig } from "./oci.ts";
import { variablesOf } from "./pod-inputs.ts";
import { pause } from "./retry.ts";

/** No resource limit is enforced, so no cgroup of this machine is touched. */
const CRUN = ["crun", "--cgroup-manager=disabled"];

export async function startContainer(kubelet, pod, container, sandbox, logFile: string) {
  const { machine } = sandbox;
  const folder = findImage(kubelet.images, container.image);
  if (!folder) throw Object.assign(new Error(`the bed has no image ${container.image}`), { reason: "ErrImagePull" });
  const image = imageConfig(kubelet.images, folder);
  const id = randomBytes(6).toString("hex");
  const bundle = `/run/containers/${id}`;
  const inBundle = (name: string) => join(bundle, name);
  const variables = await variablesOf(kubelet.client, pod, container);
  const config = ociConfig({ pod, container, image, variables, sandbox, bundle });
  await machine.fs(
    ...["root", "upper", "work"].map((name) => ["mkdirSync", inBundle(name), { recursive: true }]),
    ...(container.volumeMounts ?? [])
      .filter(
        ({ name, subPath }) =>
          subPath && pod.spec.volumes.some((one) => one.name === name && one.persistentVolumeClaim),
      )
      .map(({ name, subPath }) => ["mkdirSync", join(sandbox.volumePath(name), subPath), { recursive: true }]),
    ["writeFileSync", inBundle("config.json"), JSON.stringify(config)],
    ["writeFileSync", inBundle("termination-log"), ""],
    ["chmodSync", inBundle("termination-log"), 0o666],
  );
  const layers = `lowerdir=${join(machine.images, folder)}:${machine.base},upperdir=${inBundle("upper")},workdir=${inBundle("work")}`;
  await machine.output(["mount", "-t", "overlay", "-o", layers, "container", inBundle("root")]);

  const startedAt = new Date().toISOString();
  const running = new AbortController();
  let tail = "";
  function onOutput(text: string) {
    appendFileSync(logFile, text);
    tail = (tail + text).slice(-2048);
  }
  const ended = machine.run([...CRUN, "run", `--bundle=${bundle}`, id], { onOutput }).then(async ({ code }) => {
    running.abort();
    const [written] = await machine.fs(["readFileSync", inBundle("termination-log"), "utf8"]);
    await machine.run(["umount", "--lazy", inBundle("root")]);
    await machine.fs(["rmSync", bundle, { recursive: true, force: true }]).catch(() => {});
    const fallsBack = code !== 0 && container.terminationMessagePolicy === "FallbackToLogsOnError";
    const message = written || (fallsBack ? tail : undefined);
    return {
      exitCode: code,
      reason: code ? "Error" : "Completed",
      message,
      startedAt,
      finishedAt: new Date().toISOString(),
    };
  });

  return {
    id: `crun://${id}`,
    startedAt,
    ended,
    /** Aborts when its process has ended. */
    signal: running.signal,
    exec: (command: string[]) => machine.run([...CRUN, "exec", id, ...command]),
    async stop(graceSeconds: number) {
      await machine.run([...CRUN, "kill", id, "TERM"]);
      await pause(Math.max(graceSeconds, 2) * 1000, running.signal);
      while (!running.signal.aborted) {
        await machine.run([...CRUN, "kill", id, "KILL"]);
        await pause(5_000, running.signal);
      }
    },
  };
}
