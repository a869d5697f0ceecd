import { randomBytes } from "node:crypto";
import { constants } from "node:fs";
import { mkdir, open, readdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { MOVE_FROM, MOVING } from "../src/api/local-move.ts";
import { homeOf } from "../src/api/local-names.ts";
import { tokenAccess } from "../src/kube/access.ts";
import { KubeClient } from "../src/kube/client.ts";
import { conditionOf } from "../src/kube/model/conditions.ts";
import { kinds } from "../src/kube/resources.ts";
import { createLogger } from "../src/runtime/log.ts";
import { output } from "../src/runtime/subprocess.ts";
import { startControlPlane } from "../src/sandbox/control-plane.ts";
import { installDriver, SYSTEM_PATH } from "../src/sandbox/machine/driver.ts";
import { runNodes } from "../src/sandbox/nodes/nodes.ts";
import { detachLoopsUnder, reapOnDeath } from "../src/sandbox/reaper.ts";
import { until } from "../src/sandbox/until.ts";
import { type Bench, type Row, type Suite, secondsFor } from "./suite.ts";

const MiB = 2 ** 20;
const PAGE = 8192;
const SMALL_FILE = 32_768;
const namespace = "default";
const tool = (file: string, ...args: string[]): Promise<string> => output(file, args, { env: { PATH: SYSTEM_PATH } });

type Shape = { name: string; title: string; isBlock?: boolean; fileBytes(total: number): number };
const SHAPES: Shape[] = [
  { name: "files", title: "files of 32 KiB", fileBytes: () => SMALL_FILE },
  { name: "file", title: "one file", fileBytes: (total) => total },
  { name: "block", title: "a block volume", isBlock: true, fileBytes: (total) => total },
];

export const moveSuite: Suite = {
  name: "move",
  peer: "Plain copy",
  method:
    "Real control plane, controller and two nodes on file classes. No kubelet runs, so a pod's own stop and start are not in the figure.",
  async *run(bench) {
    const gib = Number(process.env.ZEA_BENCH_MOVE_GIB ?? (bench.small ? 0.25 : 10));
    const wanted = process.env.ZEA_BENCH_MOVE_SHAPE;
    for (const shape of SHAPES.filter(({ name }) => !wanted || name === wanted))
      yield* await measure(bench, shape, gib * 1024 * MiB);
  },
};

async function measure({ binaries, dist, progress }: Bench, shape: Shape, bytes: number): Promise<Row[]> {
  const plane = await startControlPlane({ binaries, controllerManager: {} });
  const spare = reapOnDeath({ loopsUnder: plane.folder });
  const running = new AbortController();
  const client = new KubeClient(tokenAccess(plane.url, plane.ca, plane.token));
  const context = { client, log: createLogger("error"), signal: running.signal };
  const driver = await installDriver({ ...context, plane, namespace: "zea-system", dist });
  const mountPoint = join(plane.folder, "mounted");
  const soon = { timeoutMs: 3_600_000, intervalMs: 25 };
  try {
    const nodes = await runNodes(context, { kubeletPort: 1, heartbeats: true });
    const programs = [];
    for (const name of ["a", "b"]) {
      const directory = join(driver.folderOf(name), "files");
      await mkdir(directory, { recursive: true });
      await nodes.add({ name });
      const files = { name: "files", type: "file", default: true, "spare-gb": 0, file: { directory, "size-gb": 100 } };
      programs.push(await driver.startNode(name, { "device-classes": [files] }));
    }
    const controller = await driver.startController();

    const claim = { name: "data", namespace };
    const readClaim = () => client.get(kinds.PersistentVolumeClaim, claim);
    const provisioner = driver.names.driver;
    await client.create({
      apiVersion: "storage.k8s.io/v1",
      kind: "StorageClass",
      metadata: { name: "local" },
      provisioner,
      volumeBindingMode: "WaitForFirstConsumer",
    });
    const storage = String(shape.isBlock ? bytes : bytes * 1.125 + 256 * MiB);
    const { metadata } = await client.create({
      apiVersion: "v1",
      kind: "PersistentVolumeClaim",
      metadata: { ...claim, annotations: { "volume.kubernetes.io/selected-node": "a" } },
      spec: {
        storageClassName: "local",
        accessModes: ["ReadWriteOnce"],
        resources: { requests: { storage } },
        volumeMode: shape.isBlock ? "Block" : "Filesystem",
      },
    });
    const readPv = () => client.get(kinds.PersistentVolume, { name: `pvc-${metadata.uid}` });
    await until(async () => (await readClaim())?.status?.phase === "Bound");
    const image = join(driver.folderOf("a"), "files", `${(await readPv())?.spec?.csi?.volumeHandle}.img`);
    const device = (await tool("losetup", "--find", "--show", image)).trim();
    if (!shape.isBlock) {
      await mkdir(mountPoint);
      await tool("mkfs.xfs", "-q", device);
      await tool("mount", device, mountPoint);
    }
    const held = shape.isBlock ? await open(device, constants.O_RDONLY | constants.O_EXCL) : undefined;
    const fileBytes = shape.fileBytes(bytes);
    const pathOf = (index: number): string => (held ? device : join(mountPoint, String(index >> 10), String(index)));
    const sync = (path: string): Promise<string> => tool("sync", ...(held ? [] : ["--file-system"]), path);

    progress(`${shape.title}: filling`);
    for (let index = 0; index < bytes / fileBytes; index++) await writeAt(pathOf(index), 0, fileBytes);
    await sync(pathOf(0));

    const plain = join(plane.folder, "plain");
    const copySeconds = await secondsFor(async () => {
      await (held ? tool("dd", `if=${device}`, `of=${plain}`, "bs=1M") : tool("cp", "-a", mountPoint, plain));
      await sync(plain);
    });
    await rm(plain, { recursive: true });

    const says = async (reason: string): Promise<boolean> => conditionOf(await readClaim(), MOVING)?.reason === reason;
    await client.patch(kinds.PersistentVolumeClaim, claim, "merge", {
      metadata: { annotations: { [MOVE_FROM]: "a" } },
    });
    const liveSeconds = await secondsFor(() => until(() => says("StoppingPods"), { ...soon, intervalMs: 250 }));

    // Whole small files, or single pages all over a large one.
    const unit = Math.min(fileBytes, shape.name === "files" ? SMALL_FILE : PAGE);
    for (let at = 0; at < bytes; at += 100 * unit)
      await writeAt(pathOf(Math.floor(at / fileBytes)), at % fileBytes, unit);
    const flushSeconds = await secondsFor(() =>
      held ? sync(device).then(() => held.close()) : tool("umount", mountPoint),
    );
    const isBack = async (): Promise<boolean> =>
      homeOf((await readPv()) ?? {}) === "b" &&
      (await readClaim())?.status?.phase === "Bound" &&
      (await readdir(join(driver.folderOf("b"), "fenced-v1"))).length === 0;
    const stoppedAt = Date.now();
    const value = await secondsFor(() => until(isBack, soon));
    progress(`${shape.title}: plain copy ${copySeconds.toFixed(1)} s, stop ${value.toFixed(1)} s; proving`);
    await until(() => says("Moved"), { ...soon, intervalMs: 250 });
    const last = programs[0]?.log().match(/"readBytes".*"writeLog":\w+/)?.[0];
    progress(`${shape.title}: copied in use for ${liveSeconds.toFixed(1)} s; last pass: ${last}`);
    const msUntil = (log: string | undefined, text: string): number => {
      const line = log?.split("\n").find((one) => one.includes(text));
      return line ? new Date(JSON.parse(line).time).getTime() - stoppedAt : Number.NaN;
    };
    const [passed, sealed, bound] = [
      msUntil(programs[0]?.log(), "copied the last changes"),
      ...["Switching", "Proving"].map((phase) => msUntil(controller.log(), `"phase":"${phase}"`)),
    ];
    progress(`${shape.title}: ms into the stop: last pass done ${passed}, sealed ${sealed}, claim bound ${bound}`);
    const name = `${bytes / 1024 / MiB} GiB in ${shape.title}, 1% changed`;
    const beside = { unit: "s", peerMeasured: copySeconds, target: { ratio: 0.1 } } as const;
    return [
      { ...beside, name: `${name}: from the unmount`, value },
      { ...beside, name: `${name}: from the last write`, value: flushSeconds + value },
    ];
  } finally {
    running.abort();
    await driver.stop();
    await tool("umount", mountPoint).catch(() => {});
    await detachLoopsUnder(plane.folder);
    spare();
    client.close();
    await plane.stop();
  }
}

async function writeAt(path: string, start: number, length: number): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const file = await open(path, constants.O_WRONLY | constants.O_CREAT);
  for (let at = 0; at < length; at += MiB) {
    const data = randomBytes(Math.min(MiB, length - at));
    await file.write(data, 0, data.length, start + at);
  }
  await file.close();
}
