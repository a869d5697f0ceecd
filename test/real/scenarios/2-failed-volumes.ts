import { expect } from "vitest";
import { quietNode } from "../actions.ts";
import { drbdOn } from "../health.ts";
import { until } from "../patience.ts";
import { scenario } from "../scenario.ts";

const taintsOf = async (bed, node) =>
  ((await bed.get("node", node)).spec.taints ?? []).filter(({ key }) => key.startsWith("drbd.linbit.com/"));
const untilUntainted = (bed, node) =>
  until(async () => (await taintsOf(bed, node)).length === 0, { what: `the taints of ${node} to go` });

scenario("a power cut under a pod with a read-only hostPath", async ({ bed, writer }) => {
  const on = await quietNode(bed);
  const db = await writer({
    on,
    pod({ containers, volumes }) {
      containers[0].volumeMounts.push({ name: "host", mountPath: "/host", readOnly: true });
      volumes.push({ name: "host", hostPath: { path: "/etc" } });
    },
  });
  await bed.powerOff(on);
  await db.moves();
  expect(db.node).not.toBe(on);
});

scenario("a failed volume beside a working one", async ({ bed, writer }) => {
  const db = await writer({ secondClaim: true });
  const { node } = db;
  // The writer's own volume goes on working, so an eviction that cost it a write would show in the audit.
  const { volumeName } = (await bed.get("pvc", `${db.name}-more`)).spec;
  await bed.onNode(node, "drbdsetup", "secondary", "--force", volumeName);
  await db.moves();
  await untilUntainted(bed, node);
});

scenario("a volume that fails before its pod has started", async ({ bed, writer }) => {
  const db = await writer();
  const pod = `${db.name}-0`;
  const setImage = (image) => bed.kubectl("set", "image", `statefulset/${db.name}`, `writer=${image}`);
  const { image } = (await bed.get("pod", pod)).spec.containers[0];
  // The kubelet mounts the volume, and then finds no such image. Nothing is pulled.
  const containers = [{ name: "writer", image: "absent.invalid/none", imagePullPolicy: "Never" }];
  const patch = {
    spec: { updateStrategy: { type: "OnDelete", rollingUpdate: null }, template: { spec: { containers } } },
  };
  await bed.kubectl("patch", "statefulset", db.name, "--patch", JSON.stringify(patch));
  await bed.kubectl("delete", "pod", pod);
  const { spec } = await until(
    async () => {
      const waiting = await bed.get("pod", pod);
      const resources = waiting.spec.nodeName ? await drbdOn(bed, waiting.spec.nodeName) : [];
      return resources.some(({ name, role }) => name === db.volume && role === "Primary") && waiting;
    },
    { what: "the new pod's volume to be mounted" },
  );
  await setImage(image);
  await bed.onNode(spec.nodeName, "drbdsetup", "secondary", "--force", db.volume);
  await db.moves();
  await untilUntainted(bed, spec.nodeName);
});
