import { expect, test } from "vitest";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { startSimulatedStorage } from "../../src/sandbox/storage.ts";
import { Listing } from "../../src/sandbox/volumes/listing.ts";

test("the simulated LINSTOR shows a sandbox's volume through a fail-over, until it is deleted", async (context) => {
  const { linstor, client, stop } = await startSimulatedStorage();
  context.onTestFinished(stop);
  for (const [index, name] of ["n1", "n2", "n3"].entries()) {
    const address = `10.0.0.${index + 1}`;
    linstor.add({ hostname: name }).start({ addresses: [address] });
    const net_interfaces = [{ name: "default", address, satellite_port: 3366, satellite_encryption_type: "Plain" }];
    await client.createNode({ name, net_interfaces });
    const props = { "StorDriver/StorPoolName": "/pool" };
    if (index < 2) await client.createPool(name, { storage_pool_name: "pool", provider_kind: "FILE_THIN", props });
  }
  const listing = new Listing(linstor);
  const shown = async () =>
    layoutOf(await client.viewResources())
      .get("n1")?.[0]
      .replicas.map(({ node, inUse, peers }) => `${node}${inUse ? "*" : ""} sees ${peers.size}`);
  expect([listing.poolOn("n1", []), listing.poolOn("n1", ["other"]), listing.poolOn("n3", [])]).toEqual([
    "pool",
    undefined,
    undefined,
  ]);

  listing.add("db", { disks: ["n1", "n2"], diskless: ["n3"], pools: ["pool"], sizeBytes: 2 ** 30 });
  listing.open("db", "n1");
  expect(await shown()).toEqual(["n1* sees 2", "n2 sees 2", "n3 sees 2"]);
  listing.setCutOff("n1", true);
  expect(linstor.volumes.describe("db")).toMatchObject({ n1: "UpToDate", n2: "UpToDate" });
  listing.open("db", "n2");
  listing.close("db", "n1");
  expect(await shown()).toEqual(["n1 sees 0", "n2* sees 1", "n3 sees 1"]);
  listing.setCutOff("n1", false);
  expect(await shown()).toEqual(["n1 sees 2", "n2* sees 2", "n3 sees 2"]);
  listing.remove("db");
  expect(await shown()).toBeUndefined();
});
