/** What the fail-over agents follow: one volume of a simulated DRBD, apart from those that LINSTOR lists. */
import { join } from "node:path";
import { systemClock } from "../../src/runtime/clock.ts";
import { SimulatedDrbdsetup } from "../../src/sandbox/volumes/drbdsetup.ts";
import { Replication } from "../../src/sandbox/volumes/replication.ts";
import { LOCAL_NODES } from "./specs.ts";

const name = "pvc-followed";

export async function startDrbd({ cluster, signal }) {
  await cluster.client.create({
    apiVersion: "v1",
    kind: "PersistentVolume",
    metadata: { name },
    spec: {
      accessModes: ["ReadWriteOnce"],
      capacity: { storage: "1Gi" },
      csi: { driver: "linstor.csi.linbit.com", volumeHandle: name },
    },
  });
  await cluster.nodes.add({ name: "elsewhere" });
  const disks = [...LOCAL_NODES, "elsewhere"];
  const drbdsetups = new Map(disks.map((node) => [node, new SimulatedDrbdsetup(join(cluster.folder, "drbd", node))]));
  const replication = new Replication({
    clock: systemClock,
    detectionMs: () => 200,
    print(node, lines) {
      if (signal.aborted) return;
      drbdsetups.get(node).show(replication.show(node));
      drbdsetups.get(node).print(lines);
    },
  });
  replication.add(name, { disks });
  return {
    drbdsetups,
    setLinks(node, up) {
      for (const peer of disks) replication.setLink(node, peer, up);
    },
  };
}
