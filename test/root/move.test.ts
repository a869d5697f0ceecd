// Moves local volumes between two real kubelets, under a writer whose acknowledgements are kept outside the volume.
import { fileURLToPath } from "node:url";
import { beforeAll, expect, test } from "vitest";
import { MOVE_FROM, MOVING } from "../../src/api/local-move.ts";
import { homeOf } from "../../src/api/local-names.ts";
import { conditionOf } from "../../src/kube/model/conditions.ts";
import { kinds } from "../../src/kube/resources.ts";
import { TOOLS_IMAGE, until, useKubelets } from "../support/kubelets.ts";
import { closeGates, STAGES } from "../support/move-gates.ts";
import { zea } from "../support/programs.ts";
import { describeRoot, needs } from "../support/root.ts";

const namespace = "default";
const NODES = ["node-1", "node-2"];
const DRIVER = {
  namespace: "zea",
  labelSelector: "app.kubernetes.io/component in (zea-local-controller,zea-local-node)",
};
const patiently = { intervalMs: 250, timeoutMs: 240_000 };
const other = (node: string) => NODES.find((name) => name !== node);

/** Record `n` is at a place of its own. A writer goes on at the first empty one, so a lost write gets overwritten. */
const RECORDS = `
  const fs = require("fs");
  const [path, name] = process.argv.slice(1);
  const file = fs.openSync(path, fs.constants.O_RDWR | fs.constants.O_CREAT);
  const place = (n) => ((n * 7919) % 65536) * 512;
  const record = (n) => {
    const data = Buffer.alloc(512);
    fs.readSync(file, data, 0, 512, place(n));
    return data.toString("latin1", 0, data.indexOf(0));
  };`;
const WRITER = `${RECORDS}
  let n = 0;
  while (record(n)) n++;
  process.on("SIGTERM", () => process.exit());
  setInterval(() => {
    const line = n + " " + Date.now() + " " + Math.random() + "\\n";
    fs.writeSync(file, line, place(n++));
    fs.fdatasyncSync(file);
    fs.appendFileSync("/acknowledged/" + name, line);
  }, 50);`;
const READER = `${RECORDS} for (let n = 0; record(n); n++) fs.writeSync(1, record(n));`;

describeRoot(
  "moving volumes between real kubelets",
  needs.kubelets,
  () => {
    const bed = useKubelets();
    const run = (...args: string[]) => zea([...args, `--kubeconfig=${bed.kubeconfig}`]);
    const acknowledgedOn = async (node: string, name: string) =>
      (await bed.onNode(node, "cat", `/srv/${name}`).catch(() => "")).split("\n").slice(0, -1);
    const readClaim = (name: string) => bed.client.get(kinds.PersistentVolumeClaim, { name, namespace });
    const podsOf = (name: string) => bed.client.list(kinds.Pod, { namespace, labelSelector: `app=${name}` });

    async function startWriter(kind: string, name: string, storageClassName: string, volumeMode = "Filesystem") {
      const path = volumeMode === "Block" ? "/dev/data" : "/data/records";
      const resources = { requests: { storage: volumeMode === "Block" ? "64Mi" : "300Mi" } };
      const claim = { storageClassName, volumeMode, accessModes: ["ReadWriteOnce"], resources };
      await bed.apply({ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: { name, namespace }, spec: claim });
      const acknowledged = { name: "acknowledged", mountPath: "/acknowledged" };
      const use =
        volumeMode === "Block"
          ? { volumeMounts: [acknowledged], volumeDevices: [{ name: "data", devicePath: path }] }
          : { volumeMounts: [acknowledged, { name: "data", mountPath: "/data" }] };
      const pod = {
        containers: [{ name: "main", image: TOOLS_IMAGE, command: ["node", "-e", WRITER, path, name], ...use }],
        volumes: [
          { name: "data", persistentVolumeClaim: { claimName: name } },
          { name: "acknowledged", hostPath: { path: "/srv" } },
        ],
      };
      const labels = { app: name };
      const spec = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } };
      await bed.apply({ apiVersion: "apps/v1", kind, metadata: { name, namespace }, spec });
      const bound = await until(async () => (await readClaim(name)).spec.volumeName, patiently);
      const pv = await bed.client.get(kinds.PersistentVolume, { name: bound });
      await until(async () => (await acknowledgedOn(homeOf(pv), name)).length > 10, patiently);
      return { name, path, pv, from: homeOf(pv), first: (await podsOf(name))[0].metadata.uid };
    }

    async function expectMoved({ name, path, pv, from }) {
      const to = other(from);
      await until(async () => conditionOf(await readClaim(name), MOVING)?.reason === "Moved", patiently);
      await until(async () => (await acknowledgedOn(to, name)).length > 10, patiently);
      const [before, after] = [await acknowledgedOn(from, name), await acknowledgedOn(to, name)];
      const pods = await podsOf(name);
      expect(pods.map(({ spec }) => spec.nodeName)).toEqual([to]);
      const stored = await bed.kubectl("exec", pods[0].metadata.name, "--", "node", "-e", READER, path);
      expect(stored.split("\n").slice(0, before.length + after.length)).toEqual([...before, ...after]);
      expect((await readClaim(name)).metadata.uid).toBe(pv.spec.claimRef.uid);
      expect(await bed.onNode(from, "ls", "/var/lib/zea/volumes")).not.toContain(pv.spec.csi.volumeHandle);
      const timeOf = (line: string) => Number(line.split(" ")[1]);
      console.log(`${name}: ${before.length} writes moved; none for ${timeOf(after[0]) - timeOf(before.at(-1))} ms`);
    }

    /** SIGKILL for the controller and both node processes. Their pods are then replaced, which spares the back-off. */
    async function killDriver() {
      const pods = await bed.client.list(kinds.Pod, DRIVER);
      for (const { spec, status } of pods) {
        for (const { containerID, state } of status.containerStatuses ?? []) {
          const kill = ["ctr", "-n", "k8s.io", "tasks", "kill", "--all", "--signal=SIGKILL"];
          if (state.running) await bed.onNode(spec.nodeName, ...kill, containerID.replace("containerd://", ""));
        }
      }
      for (const { metadata } of pods) await bed.client.delete(kinds.Pod, metadata, { gracePeriodSeconds: 0 });
    }
    const driverRuns = async () => {
      const pods = await bed.client.list(kinds.Pod, DRIVER);
      return pods.length === 3 && pods.every(({ status }) => status.containerStatuses?.every(({ ready }) => ready));
    };

    beforeAll(async () => {
      const classes = ["xfs", "ext4"].map((fsType) => ({
        name: fsType,
        storageClass: { fsType, volumeBindingMode: "WaitForFirstConsumer" },
      }));
      const file = { directory: "/var/lib/zea/volumes", "size-gb": 4 };
      await bed.helm(
        ...["install", "volumes", fileURLToPath(new URL("../../charts/zea", import.meta.url))],
        ...["--namespace=zea", "--create-namespace"],
        "--set=replicated.enabled=false,protect.enabled=false,local.enabled=true,local.controller.replicaCount=1,image.tag=test",
        "--set=local.node.createDirectories=true,local.controller.args={--leader-election=false}",
        `--set-json=local.storageClasses=${JSON.stringify(classes)}`,
        `--set-json=local.lvmd.deviceClasses=${JSON.stringify([{ name: "files", type: "file", default: true, "spare-gb": 0, file }])}`,
      );
      await until(driverRuns, patiently);
    });

    test.each([
      ["StatefulSet", "ext4", "Filesystem"],
      ["Deployment", "xfs", "Filesystem"],
      ["StatefulSet", "ext4", "Block"],
    ])(
      "the pod of a %s comes back on the other node with every acknowledged write: %s, %s",
      async (kind, type, mode) => {
        const name = `${type}-${mode.toLowerCase()}`;
        const writer = await startWriter(kind, name, type, mode);
        expect(await run("volumes", "move", name, "--yes", "--timeout=4m")).toMatchObject({ code: 0, stderr: "" });
        await expectMoved(writer);
        const logs = await bed.kubectl(
          "logs",
          "--namespace=zea",
          "--selector=app.kubernetes.io/component=zea-local-node",
          "--tail=-1",
        );
        const lastPasses = logs
          .split("\n")
          .filter((line) => line.includes(writer.pv.spec.csi.volumeHandle) && line.includes("the last changes"))
          .map((line) => JSON.parse(line));
        expect(lastPasses).toMatchObject([{ writeLog: true }]);
        expect(lastPasses[0].readBytes, "the stop reads only what was written").toBeLessThan(2 ** 25);
        await bed.kubectl("delete", kind, name);
      },
    );

    test("a pod that the new node turns away after the switch writes on to its old volume", async () => {
      const { name, path, pv, from } = await startWriter("StatefulSet", "back", "ext4");
      const gates = await closeGates(bed.client, pv, ["sealed"]);
      await bed.kubectl("annotate", `persistentvolumeclaim/${name}`, `${MOVE_FROM}=${from}`);
      await gates.reached("sealed");
      const before = await acknowledgedOn(from, name);
      await bed.kubectl("taint", "node", other(from), "full:NoSchedule");
      try {
        await gates.open("sealed");
        await until(async () => (await acknowledgedOn(from, name)).length > before.length + 10, patiently);
      } finally {
        await bed.kubectl("taint", "node", other(from), "full-");
      }
      expect(conditionOf(await readClaim(name), MOVING).message).toMatch(/It is back on .* untolerated taint/);
      const acknowledged = await acknowledgedOn(from, name);
      const stored = await bed.kubectl("exec", `${name}-0`, "--", "node", "-e", READER, path);
      expect(stored.split("\n").slice(0, acknowledged.length)).toEqual(acknowledged);
      expect(await run("volumes", "move", name, "--cancel", "--yes")).toMatchObject({ code: 0, stderr: "" });
      await bed.kubectl("delete", "StatefulSet", name);
    });

    test("every acknowledged write arrives though the driver is killed at each stage", {
      timeout: 900_000,
    }, async () => {
      const writer = await startWriter("StatefulSet", "killed", "ext4");
      const hasStopped = async () => (await podsOf("killed")).every(({ metadata }) => metadata.uid !== writer.first);
      const gates = await closeGates(bed.client, writer.pv, Object.keys(STAGES), hasStopped);
      await bed.kubectl("annotate", "persistentvolumeclaim/killed", `${MOVE_FROM}=${writer.from}`);
      for (const stage of Object.keys(STAGES)) {
        await gates.reached(stage);
        await killDriver();
        await gates.open(stage);
        await until(driverRuns, patiently);
      }
      await expectMoved(writer);
    });
  },
  ["ZEA_TEST_LONG"],
);
