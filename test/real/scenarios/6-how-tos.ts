import { expect } from "vitest";
import {
  conditionOf,
  configure,
  drain,
  patchCluster,
  promptly,
  quietNode,
  restorable,
  taintsDuring,
} from "../actions.ts";
import { nodesOf, untilCalm } from "../health.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";

scenario("zea doctor --try-volumes", async ({ bed, note }) => {
  const { storageClass, on } = await restorable(bed);
  const others = (await nodesOf(bed)).filter((node) => node !== on);
  await bed.kubectl("taint", "nodes", ...others, "zea.test/later:PreferNoSchedule");
  const { stdout } = await bed.zea("doctor", `--try-volumes=${storageClass}`, "--output=json");
  await bed.kubectl("taint", "nodes", ...others, "zea.test/later-");
  const [{ steps }] = JSON.parse(stdout).trials;
  note(steps.map(({ step, seconds }) => `${step} ${seconds} s`).join(", "));
  expect(steps).toEqual(Array(8).fill(expect.objectContaining({ result: "passed" })));
  const trial = [
    "pods,leases",
    "--all-namespaces",
    "--selector=app.kubernetes.io/component=zea-trial",
    "--output=name",
  ];
  expect(await bed.kubectl("get", ...trial)).toBe("");
  expect(
    await bed.kubectl("get", "pv,pvc,volumesnapshots,volumesnapshotcontents", "--all-namespaces", "--output=name"),
  ).toBe("");
  expect(await bed.linstorGet("/v1/resource-definitions")).toEqual([]);
});

scenario("a new pool fills up, and gets another disk", async ({ bed, note }) => {
  const [node] = await nodesOf(bed);
  const pool = (...hostDevices: string[]) =>
    configure(bed, "small", { storagePools: [{ name: "small", lvmThinPool: {}, source: { hostDevices } }] }, node);
  const reason = async () => (await conditionOf(bed, node, "PoolsHealthy")).reason;
  const isListed = async () =>
    (await bed.linstorGet(`/v1/nodes/${node}/storage-pools?cached=true`)).some(
      (one) => one.storage_pool_name === "small",
    );

  const capacity = (await bed.get("linstorsatellite", node)).status.availableCapacityBytes;
  await pool("/dev/vdc");
  await until(isListed, { intervalMs: 200 });
  const isCounted = async () => (await bed.get("linstorsatellite", node)).status.availableCapacityBytes > capacity;
  const isReady = async () => (await isCounted()) && (await conditionOf(bed, node, "Ready")).status === "True";
  note(`ready ${await promptly(isReady)} s after LINSTOR had it`);

  const size = await bed.onNode(
    node,
    "lvs",
    "--noheadings",
    "--nosuffix",
    "--units=k",
    "--options=size",
    "linstor_small/small",
  );
  await bed.onNode(node, "lvcreate", "--virtualsize=1G", "--name=filler", "linstor_small/small");
  await bed.onNode(
    node,
    "dd",
    "if=/dev/zero",
    "of=/dev/linstor_small/filler",
    "bs=64K",
    `count=${Math.floor((size / 64) * 0.97)}`,
    "conv=fsync",
  );
  note(`full after ${await promptly(async () => (await reason()) === "PoolFull")} s`);
  expect(await bed.zea("status")).toMatchObject({ code: 2, stdout: expect.stringContaining("97%") });

  await pool("/dev/vdc", "/dev/vdd");
  await expect.poll(reason).toBe("AsExpected");

  await bed.kubectl("delete", "linstorsatelliteconfiguration", "small");
  await expect.poll(isListed).toBe(false);
  await bed.onNode(
    node,
    "sh",
    "-c",
    "! vgs linstor_small || vgremove --force linstor_small; wipefs --all /dev/vdc /dev/vdd",
  );
});

scenario("the DRBD module is loaded anew on a drained node", async ({ bed, writer }) => {
  const node = await quietNode(bed);
  await writer({ on: (await nodesOf(bed)).find((other) => other !== node) });
  const module = () => bed.onNode(node, "stat", "--format=%i", "/sys/module/drbd").catch(() => "");
  const before = await module();
  await patchCluster(bed, { moduleUpgrade: "WhenCordoned" });
  expect(await drain(bed, node)).toMatchObject({ code: 0 });
  await until(async () => !["", before].includes(await module()));
  await patchCluster(bed, { moduleUpgrade: null });
  await bed.kubectl("annotate", "linstorsatellite", node, "zea.piraeus.io/module-reload-");
});

scenario("a satellite moves to the host's network, and back", async ({ bed, writer }) => {
  const db = await writer({ on: await quietNode(bed) });
  const { node } = db;
  const reason = async () => (await conditionOf(bed, node, "Ready")).reason;
  const taints = await taintsDuring(bed, async () => {
    await configure(bed, "host", { hostNetwork: true }, node);
    await until(async () => (await bed.get("linstorsatellite", node)).status.hostNetwork);
    await untilCalm(bed);
  });
  expect(taints).toEqual([]);
  await db.writes();

  await bed.kubectl("delete", "linstorsatelliteconfiguration", "host");
  await expect.poll(reason).toBe("HostNetworkHeld");
  expect(await drain(bed, node)).toMatchObject({ code: 0 });
  await db.moves();
  const { bootID } = (await bed.get("node", node)).status.nodeInfo;
  await bed.kubectl("annotate", "node", node, "--overwrite", `zea.piraeus.io/leave-host-network=${bootID}`);
  await expect.poll(reason).toBe("RebootRequired");
  await bed.powerOff(node);
});
