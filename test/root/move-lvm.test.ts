// Two node processes in one guest, each with a volume group. No kubelet runs: the test mounts and unmounts.
import { copyFile, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { MOVE_FROM, MOVING } from "../../src/api/local-move.ts";
import { homeOf } from "../../src/api/local-names.ts";
import { conditionOf } from "../../src/kube/model/conditions.ts";
import { kinds } from "../../src/kube/resources.ts";
import { startLocal, until } from "../local/support.ts";
import { createGuest, HOST_IN_GUEST } from "../support/guest.ts";
import { program } from "../support/programs.ts";
import { describeRoot, needs } from "../support/root.ts";

const MiB = 2 ** 20;
const patiently = { timeoutMs: 400_000, intervalMs: 500 };
const CLASSES = { thick: {}, thin: { type: "thin", "thin-pool": { name: "pool", "overprovision-ratio": 2 } } };

describeRoot(
  "moving a volume on real device-mapper",
  needs.guest,
  () => {
    let local, guest;
    const shell = (script: string, ...args: string[]) => guest.run("sh", "-ec", script, "sh", ...args);
    const lvm = (command: string) => guest.run(...command.split(" "), "--config=backup { backup = 0 archive = 0 }");
    beforeEach(({ onTestFailed }) => onTestFailed(() => console.error(guest.console().slice(-4000))));

    beforeAll(async () => {
      local = await startLocal({ hosts: [HOST_IN_GUEST], audit: false });
      await local.startController({ args: ["--leader-election=false"] });
      await local.storageClass("local");
      guest = await createGuest({ disks: [128 * MiB, 128 * MiB], hostPort: Number(new URL(local.url).port) });
      const share = (name: string, content: string) => writeFile(join(guest.share, name), content);
      await share(
        "kubeconfig",
        (await readFile(local.accounts.node.kubeconfig, "utf8")).replace("127.0.0.1", HOST_IN_GUEST),
      );
      await share("package.json", JSON.stringify({ type: "module" }));
      for (const file of ["local-node.js", "self-signed.js"])
        await copyFile(join(dirname(program("zea")), file), join(guest.share, file));
      for (const [name, more] of Object.entries(CLASSES)) {
        await local.nodes.add({ name, labels: { [local.names.topology]: name } });
        const entry = { name, "volume-group": name, default: true, "spare-gb": 0, ...more };
        await share(`${name}.yaml`, JSON.stringify({ "device-classes": [entry] }));
      }
      await guest.boot();
      await shell("yes earlier tenant | head -c 64M >/dev/vda");
      for (const command of [
        "vgcreate thick /dev/vda",
        "vgcreate thin /dev/vdb",
        "lvcreate --thinpool thin/pool --size 64m",
      ])
        await lvm(command);
      for (const name of Object.keys(CLASSES)) {
        await guest.start(
          ...[
            "env",
            "PATH=/node:/usr/sbin:/usr/bin",
            "node",
            "/share/local-node.js",
            `--nodename=${name}`,
            "--embed-lvmd",
          ],
          ...[`--config=/share/${name}.yaml`, "--kubeconfig=/share/kubeconfig", `--csi-socket=/run/${name}/csi.sock`],
          ...["--kubelet-registration=false", "--move-bind-address=127.0.0.1:0"],
          ...["--health-probe-bind-address=0", "--metrics-bind-address=0"],
        );
      }
      const hasReported = ({ metadata }) => metadata.annotations?.[local.names.report]?.includes("allocatableBytes");
      await until(async () => (await local.client.list(kinds.Node)).every(hasReported), patiently);
    }, 900_000);
    afterAll(async () => {
      await guest?.stop();
      await local?.stop();
    });

    test("it goes from thin to thick and back, with what was written last", { timeout: 900_000 }, async () => {
      await local.claim("data", { node: "thin", size: "32Mi" });
      await until(async () => (await local.readClaim("data")).status.phase === "Bound", patiently);
      const says = (reason) =>
        until(async () => conditionOf(await local.readClaim("data"), MOVING)?.reason === reason, patiently);
      const place = async () => {
        const pv = await local.untilBound("data");
        return { node: homeOf(pv), device: `/dev/${homeOf(pv)}/${pv.spec.csi.volumeHandle}` };
      };
      await shell('mkfs.ext4 -q "$1"; mkdir /run/data', (await place()).device);

      for (const to of ["thick", "thin"]) {
        const { node, device } = await place();
        await shell('mount "$1" /run/data; head -c 1M /dev/urandom >/run/data/early; sync', device);
        await local.kubectl("annotate", "--overwrite", "persistentvolumeclaim/data", `${MOVE_FROM}=${node}`);
        await says("StoppingPods");
        const last =
          "cd /run/data; head -c 1M /dev/urandom >late; rm early; sync; fstrim . || true; sha256sum late; cd /; umount /run/data";
        const sum = await shell(last);
        await says("Moved");
        const moved = await place();
        expect(moved.node).toBe(to);
        const check = 'e2fsck -fn "$1" >&2; mount "$1" /run/data; cd /run/data; sha256sum late; cd /; umount /run/data';
        expect(await shell(check, moved.device)).toBe(sum);
        expect(await lvm(`lvs --noheadings --options=lv_name ${node}`)).not.toContain(device.split("/").pop());
      }
      expect(guest.console().match(/"writeLog":\w+/g)).toEqual(['"writeLog":true', '"writeLog":true']);
    });
  },
  ["ZEA_TEST_LONG"],
);
