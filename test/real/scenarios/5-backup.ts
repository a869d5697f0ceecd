import { join } from "node:path";
import { expect } from "vitest";
import { restorable } from "../actions.ts";
import { nodesOf } from "../health.ts";
import { install } from "../install.ts";
import { scenario } from "../scenario.ts";

scenario("the control state, backed up and restored into a new control plane", async ({ bed, writer }) => {
  const db = await writer(await restorable(bed));
  const snapshot = await db.snapshot();
  const file = join(bed.folder, `${db.name}.zeabackup`);
  expect(await bed.zea("backup", "create", `--to=${file}`)).toMatchObject({ code: 0 });
  expect((await bed.zea("status", "--all")).stdout).not.toMatch(/control state|not running/);
  const { "Cluster/LocalID": id } = await bed.linstorGet("/v1/controller/properties");
  expect(await bed.kubectl("get", "linstorclusters", "--output=jsonpath={.items[0].status.linstorID}")).toBe(id);

  const nodes = await nodesOf(bed);
  await Promise.all(nodes.map((node) => bed.powerOff(node)));
  await bed.eraseControlPlane();
  expect(await bed.kubectl("get", "persistentvolumes,nodes", "--output=name")).toBe("");
  await Promise.all(nodes.map((node) => bed.powerOn(node)));

  await install(bed, { withCluster: false });
  expect(await bed.zea("backup", "restore", `--from=${file}`, "--timeout=15m")).toMatchObject({ code: 0 });
  await install(bed);
  await db.deploy();
  await db.moves();
  await writer({ storageClass: "plain", from: snapshot });
});
