// Two node processes in one guest, each with a volume group. No kubelet runs: the test mounts and unmounts.
import { copyFile, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { MOVE_FROM, MOVE_REPORT, MOVING } from "../../src/api/local-move.ts";
import { homeOf } from "../../src/api/local-names.ts";
import { conditionOf } from "../../src/kube/model/conditions.ts";
import { kinds } from "../../src/kube/resources.ts";
import { listen } from "../../src/sandbox/loopback.ts";
import { startLocal, until } from "../local/support.ts";
import { relayTo } from "../support/enclosure.ts";
import { createGuest, HOST_IN_GUEST } from "../support/guest.ts";
import { program, zea } from "../support/programs.ts";
import { describeRoot, needs } from "../support/root.ts";

const MiB = 2 ** 20;
const patiently = { timeoutMs: 900_000, intervalMs: 2_000 };
const CLASSES = { thick: {}, thin: { type: "thin", "thin-pool": { name: "pool", "overprovision-ratio": 2 } } };
const WRITER = `until [ -e /run/stop ]; do
  head -c 9000 /dev/urandom | dd of=/run/data/log oflag=append conv=notrunc,fsync status=none; sleep 0.5
done; rm /run/stop`;
const CHECK = `e2fsck -fn "$1" >&2; mkdir -p /run/data; mount "$1" /run/data
  cd /run/data; sha256sum late log; cd /; umount /run/data`;
const isFenced = ({ metadata }) => metadata.annotations?.[MOVE_REPORT]?.includes('"fenced"');

describeRoot(
  "moving and recovering a volume on real device-mapper",
  needs.guest,
  () => {
    let local, guest, sums;
    const shell = (script: string, ...args: string[]) => guest.run("sh", "-ec", script, "sh", ...args);
    const lvm = (command: string) => guest.run(...command.split(" "), "--config=backup { backup = 0 archive = 0 }");
    beforeEach(({ onTestFailed }) => onTestFailed(() => console.error(guest.console().slice(-4000))));

    /** The guest reaches one port, and this says which cluster is behind it. */
    const apiServer = { host: "127.0.0.1", port: 0 };
    const relay = relayTo(apiServer);
    let hostPort;
    const share = (name: string, content: string) => writeFile(join(guest.share, name), content);
    const says = (reason) =>
      until(async () => conditionOf(await local.readClaim("data"), MOVING)?.reason === reason, patiently);
    const place = async () => {
      const pv = await local.untilBound("data");
      return { node: homeOf(pv), device: `/dev/${homeOf(pv)}/${pv.spec.csi.volumeHandle}` };
    };

    async function startCluster(nodes: string[]) {
      local = await startLocal({ hosts: [HOST_IN_GUEST], audit: false });
      apiServer.port = Number(new URL(local.url).port);
      await local.startController({ args: ["--leader-election=false"] });
      await local.storageClass("local");
      const kubeconfig = await readFile(local.accounts.node.kubeconfig, "utf8");
      await share("kubeconfig", kubeconfig.replace(local.url, `https://${HOST_IN_GUEST}:${hostPort}`));
      for (const name of nodes) await local.nodes.add({ name, labels: { [local.names.topology]: name } });
    }

    async function startNodes(nodes: string[]) {
      for (const name of nodes) {
        await guest.start(
          ...["env", "PATH=/node:/usr/sbin:/usr/bin", "node", "/share/local-node.js", `--nodename=${name}`],
          ...[`--config=/share/${name}.yaml`, "--kubeconfig=/share/kubeconfig", `--csi-socket=/run/${name}/csi.sock`],
          ...["--embed-lvmd", "--kubelet-registration=false", "--move-bind-address=127.0.0.1:0"],
          ...["--health-probe-bind-address=0", "--metrics-bind-address=0"],
        );
      }
      const hasReported = ({ metadata }) => metadata.annotations?.[local.names.report]?.includes("allocatableBytes");
      await until(async () => (await local.client.list(kinds.Node)).every(hasReported), patiently);
    }

    beforeAll(async () => {
      hostPort = await listen(relay);
      guest = await createGuest({ disks: [128 * MiB, 128 * MiB], hostPort });
      await startCluster(Object.keys(CLASSES));
      await share("package.json", JSON.stringify({ type: "module" }));
      for (const file of ["local-node.js", "self-signed.js"])
        await copyFile(join(dirname(program("zea")), file), join(guest.share, file));
      for (const [name, more] of Object.entries(CLASSES)) {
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
      await startNodes(Object.keys(CLASSES));
    }, 1_500_000);
    afterAll(async () => {
      relay.close();
      await guest?.stop();
      await local?.stop();
    });

    test("it goes from thin to thick and back, with what was written last", { timeout: 900_000 }, async () => {
      await local.claim("data", { node: "thin", size: "32Mi" });
      await until(async () => (await local.readClaim("data")).status.phase === "Bound", patiently);
      await shell('mkfs.ext4 -q "$1"; mkdir /run/data', (await place()).device);

      for (const to of ["thick", "thin"]) {
        const { node, device } = await place();
        await shell('mount "$1" /run/data; head -c 1M /dev/urandom >/run/data/early; sync', device);
        await guest.start("sh", "-ec", WRITER);
        await local.kubectl("annotate", "--overwrite", "persistentvolumeclaim/data", `${MOVE_FROM}=${node}`);
        await until(async () => (await local.client.list(local.logicalVolumes)).some(isFenced), patiently);
        sums = await shell(`touch /run/stop; while [ -e /run/stop ]; do sleep 0.1; done
          cd /run/data; rm early; sync; fstrim . || true; head -c 1M /dev/urandom >late; sha256sum late log
          cd /; umount /run/data`);
        await says("Moved");
        const moved = await place();
        expect(moved.node).toBe(to);
        expect(await shell(CHECK, moved.device)).toBe(sums);
        expect(await lvm(`lvs --noheadings --options=lv_name ${node}`)).not.toContain(device.split("/").pop());
      }
      const lastPasses = guest
        .console()
        .match(/\{.*"writeLog".*\}/g)
        .map((line) => JSON.parse(line));
      expect(lastPasses.map(({ writeLog, readBytes }) => writeLog && readBytes < 32 * MiB)).toEqual([true, true]);
    });

    test("after a power cut, a new cluster gets the thin volume back from the disk", { timeout: 900_000 }, async () => {
      const before = await place();
      await until(async () => (await lvm(`lvs --options=lv_tags ${before.device}`)).includes("zea.record"), patiently);
      await guest.powerOff();
      await local.stop();
      await startCluster(["thin"]);
      await guest.boot();
      await startNodes(["thin"]);
      const recover = async (flag: string) =>
        JSON.parse((await zea(["recover", flag, "--output=json", `--kubeconfig=${local.kubeconfig}`])).stdout).volumes;
      const sequence = await lvm("vgs --options=vg_seqno thin");
      expect(await recover("--dry-run")).toMatchObject([{ claim: "default/data", state: "Ready" }]);
      expect(await lvm("vgs --options=vg_seqno thin")).toBe(sequence);
      expect(await recover("--yes")).toMatchObject([{ claim: "default/data", state: "Recovered" }]);
      expect(await place()).toEqual(before);
      await until(async () => (await local.client.list(local.logicalVolumes))[0].status?.currentSize, patiently);
      await lvm(`lvchange --activate=y ${before.device}`);
      expect(await shell(CHECK, before.device)).toBe(sums);
    });
  },
  ["ZEA_TEST_LONG"],
);
