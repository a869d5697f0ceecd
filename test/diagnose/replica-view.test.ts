import { expect, onTestFinished, test } from "vitest";
import { currentReplicas } from "../../src/cluster/linstor/replicas.ts";
import { listVolumes } from "../../src/cluster/volumes.ts";
import { LinstorClient } from "../../src/linstor/client.ts";
import { startSimulatedLinstor } from "../../src/sandbox/simulator/server.ts";

test("a satellite whose lvs hangs hides only its own disks, and its volumes are neither healthy nor missing", async () => {
  const linstor = await startSimulatedLinstor();
  const client = new LinstorClient({ urls: linstor.url });
  onTestFinished(async () => {
    client.close();
    await linstor.close();
  });
  for (const [index, hostname] of ["one", "two", "hung"].entries()) {
    const address = `10.0.0.${index + 1}`;
    linstor.add({ hostname }).start({ addresses: [address] });
    const net_interfaces = [{ name: "default", address, satellite_port: 3366, satellite_encryption_type: "Plain" }];
    await client.createNode({ name: hostname, net_interfaces });
    const props = { "StorDriver/StorPoolName": "/pool" };
    await client.createPool(hostname, { storage_pool_name: "pool", provider_kind: "FILE_THIN", props });
  }
  const volumes = { apart: ["one", "two"], shared: ["one", "hung"], alone: ["hung"], behind: ["one", "two", "hung"] };
  for (const [name, replicas] of Object.entries(volumes)) linstor.volumes.add({ name, replicas });
  linstor.volumes.setState("behind", "two", "Outdated");
  linstor.machine("hung").hangStorage();

  // The search for the late satellite is cut short, and nothing else.
  const viewPools = client.viewPools.bind(client);
  client.viewPools = (options) => viewPools({ ...options, ...(!options.cached && { timeoutMs: 2_000 }) });
  const unseen = [];
  const resources = await currentReplicas(client, {}, unseen);

  const pvs = Object.keys(volumes).map((name) => ({
    metadata: { name },
    spec: { csi: { driver: "linstor.csi.linbit.com", volumeHandle: name } },
  }));
  const states = Object.fromEntries(listVolumes({ pvs, resources }).map(({ name, state }) => [name, state]));
  expect(states).toEqual({ apart: "Healthy", shared: "Unknown", alone: "Unknown", behind: "Degraded" });
  expect(unseen).toMatchObject([{ what: "the replicas on hung" }]);
});
