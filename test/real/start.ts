import { mkdtemp, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { output } from "../../src/runtime/subprocess.ts";
import { findHelm, findKubelet, findKubernetes, findRestic } from "../../src/sandbox/binaries/find.ts";
import { officialOrigins } from "../../src/sandbox/binaries/releases.ts";
import { bundle } from "../support/bundle.ts";
import { enclose } from "../support/enclosure.ts";
import { findKernel, packInitramfs } from "../support/guest/kernel.ts";
import { systemPath } from "../support/needs.mjs";
import { attach } from "./attach.ts";
import { nodesOf } from "./health.ts";
import { install, isInstalled } from "./install.ts";
import { until } from "./patience.ts";
import { parts as partsFromSettings } from "./settings.ts";

const MODULES = "erofs overlay bridge veth loop lru_cache libcrc32c dm-crypt";
const NODES = ["node-1", "node-2", "node-3"];
const sources = fileURLToPath(new URL(".", import.meta.url));

/**
 * A control plane and three nodes with blank disks, on which Zea is then installed. It goes when this process does.
 * The nodes in ZEA_TEST_REAL_KUBELETS boot last, so that the controllers start where they need no emulation.
 */
export async function startBed() {
  const realKubelets = process.env.ZEA_TEST_REAL_KUBELETS?.match(/[\w-]+/g) ?? [];
  const parts = partsFromSettings();
  const search = { env: process.env, report: console.error, origins: officialOrigins };
  const module = join(parts.drbdModules, "drbd.ko");
  const [release] = (await output("modinfo", ["--field=vermagic", module], { env: { PATH: systemPath } })).split(" ");
  const kernel = await findKernel(MODULES, release);
  const binaries = {
    ...(await findKubernetes(search)),
    helm: await findHelm(search),
    restic: await findRestic(search),
    ...(realKubelets.length > 0 && (await findKubelet(search))),
  };

  const folder = await mkdtemp(join(tmpdir(), "zea-bed-"));
  await Promise.all([
    bundle(join(sources, "bed/main.ts"), join(folder, "bed.mjs")),
    bundle(join(sources, "node/main.ts"), join(folder, "node.mjs")),
    packInitramfs(folder, kernel, { init: join(sources, "node/init.sh") }),
  ]);
  // It is made again whenever a package has been installed.
  const baseDisk = join(dirname(kernel), "bed-base.erofs");
  const [built, installed] = await Promise.all(
    [baseDisk, "/var/lib/dpkg/status"].map((file) => stat(file).catch(() => {})),
  );
  if (built?.mtimeMs < installed.mtimeMs) await rm(baseDisk);
  const plan = {
    folder,
    sources,
    parts,
    binaries,
    kernel,
    baseDisk,
    initramfs: join(folder, "initramfs"),
    realKubelets,
  };
  const enclosure = enclose(folder, ["--net", process.execPath, join(folder, "bed.mjs"), JSON.stringify(plan)]);
  try {
    await enclosure.ready;
    const bed = await attach(folder);
    console.error(`export ZEA_TEST_BED=${folder} KUBECONFIG=${bed.kubeconfig}`);
    const powerOn = (nodes: string[]) => Promise.all(nodes.map((node) => bed.powerOn(node)));
    const simple = NODES.filter((node) => !realKubelets.includes(node));
    await powerOn(simple.length > 0 ? simple : NODES);
    await install(bed, { from: parts.release });
    await powerOn(NODES);
    await until(async () => (await nodesOf(bed)).length === NODES.length, { what: "the nodes to register" });
    return {
      ...bed,
      crashed: enclosure.crashed,
      async stop() {
        await bed.stop();
        await enclosure.stop();
      },
    };
  } catch (error) {
    await enclosure.stop();
    throw error;
  }
}

/** The bed that ZEA_TEST_BED names, brought up to the programs in dist, or else a new one. */
export async function findBed() {
  if (!process.env.ZEA_TEST_BED) return startBed();
  const bed = await attach(process.env.ZEA_TEST_BED);
  // The first scenario upgrades an earlier release, under a writer.
  const awaitsUpgrade = bed.parts.release && (await isInstalled(bed, bed.parts.release));
  if (!awaitsUpgrade && !(await isInstalled(bed))) await install(bed);
  return bed;
}
