// Backups and restores on real kubelets, with real restic, the real snapshot controller and a real S3 server.
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { output } from "../../src/runtime/subprocess.ts";
import { useResource } from "../support/control-plane.ts";
import { until } from "../support/kubelets.ts";
import { backupNeeds } from "../support/needs.mjs";
import { restic } from "../support/restic.ts";
import { describeRoot } from "../support/root.ts";
import { startProxy, startS3 } from "../support/s3.ts";
import { object, PASSWORD, patiently, startBackupBed } from "./backup-bed.ts";
import { SNAPSHOTTER_SETTINGS } from "./snapshotter.ts";

const NEVER = `0 0 1 ${((new Date().getUTCMonth() + 6) % 12) + 1} *`;
const LONG = { timeout: 900_000 };
const succeeded = { code: 0, stderr: "" };
const isComplete = ({ status }) => status?.phase === "Complete";

function tests() {
  const s3 = useResource(startS3);
  let bed: Awaited<ReturnType<typeof startBackupBed>>;
  beforeEach(({ onTestFailed }) => onTestFailed(async () => console.error(await bed.diagnose())));
  const untilBackups = (namespace, holds) =>
    until(async () => {
      const all = await bed.backups(namespace);
      return holds(all) && all;
    }, patiently("the backups"));

  describe("in one cluster", () => {
    const DESCRIBE = `cd /data; find . -path ./lost+found -prune -o -printf '%p %m %U:%G %l\\n' | sort
      getfattr -d own/note; cat own/note; sha256sum own/sparse; head -c 16777216 /dev/raw | sha256sum; test $(stat -c %b own/sparse) -lt 4096`;
    let written: string;
    let home: string;
    let gate: Awaited<ReturnType<typeof startProxy>>;
    const nodeOf = async (namespace, name) => (await bed.client.get(kinds.Pod, { name, namespace })).spec.nodeName;
    beforeAll(async () => {
      gate = await startProxy(s3);
      bed = await startBackupBed(gate, { nodes: 2, files: ["/usr/bin/setfattr", "/usr/bin/getfattr"] });
      await Promise.all(["shop", "copy"].map((name) => bed.addTeam(name, "both")));
      const backup = { targetName: "s3", keep: { last: 1 } };
      await bed
        .as("shop")
        .apply(
          bed.target("shop", "s3", "one/shop"),
          bed.claim("shop", "files", "64Mi"),
          bed.claim("shop", "raw", "16Mi", { volumeMode: "Block" }),
          object("VolumeSchedule", "shop", "nightly", { schedule: NEVER, keep: { last: 1 }, backup }),
        );
      const sh = await bed.startPod("shop", "writer", { data: "files", raw: "raw" });
      await sh(`cd /data; mkdir -m 700 own; echo hello >own/note; chmod 640 own/note; setfattr -n user.kind -v kept own/note
        truncate -s 200M own/sparse; echo end >>own/sparse; ln -s own/note link; head -c 1048576 /dev/urandom | dd of=/dev/raw bs=1M seek=3 conv=fsync; sync -f .`);
      written = await sh(DESCRIBE);
      home = await nodeOf("shop", "writer");
    }, LONG.timeout);
    afterAll(() => Promise.all([bed?.stop(), gate?.stop()]));

    test(
      "a team backs up files and a block volume of a cordoned node, though a mover and the controller are killed",
      LONG,
      async () => {
        await bed.kubectl("cordon", home);
        const isSending = new Promise((resolve) => {
          gate.onUpload = resolve;
        });
        expect(await bed.as("shop").zea("schedules", "run", "shop/nightly")).toMatchObject(succeeded);
        await Promise.race([
          isSending,
          untilBackups("shop", (found) => found.some(({ status }) => status?.completionTime)),
        ]);
        gate.onUpload = undefined;
        // It holds restic's lock, and gets no chance to remove that.
        const mover = await until(async () => {
          const pods = await bed.client.list(kinds.Pod, { namespace: "zea", fieldSelector: "status.phase=Running" });
          return pods.find(({ spec }) => spec.volumes.some(({ name }) => name === "source"));
        }, patiently("a mover"));
        const container = mover.status.containerStatuses[0].containerID.split("//")[1];
        await bed.onNode(home, "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", container);
        await bed.kubectl(
          "delete",
          "pod",
          "--namespace=zea",
          "--selector=app.kubernetes.io/component=zea-protect-controller",
          "--grace-period=1",
        );
        const all = await untilBackups("shop", (found) => found.filter(isComplete).length === 2);
        expect(all.map(({ status }) => `${status.claimName} ${status.volumeMode}`)).toEqual([
          "files Filesystem",
          "raw Block",
        ]);
      },
    );

    test("a namespace is restored into another, from backups and from snapshots in another class", LONG, async () => {
      const restore = (...flags) =>
        bed.as("both").zea("volumes", "restore", "shop", "--all", "--yes", "--into=copy", "--timeout=4m", ...flags);
      const said = (text) => ({ ...succeeded, stdout: expect.stringContaining(text) });
      expect(await Promise.all([restore("--from=backups"), restore("--suffix=-b", "--class=kept")])).toMatchObject([
        said("Start the pods of files, raw."),
        said("Restored 2 claims."),
      ]);
      // Both volumes follow their pod to the node that is not cordoned.
      const pods = [await bed.startPod("copy", "reader", { data: "files", raw: "raw" })];
      await bed.kubectl("uncordon", home);
      pods.push(await bed.startPod("copy", "reader-b", { data: "files-b", raw: "raw-b" }));
      expect([(await nodeOf("copy", "reader")) === home, await nodeOf("copy", "reader-b")]).toEqual([false, home]);
      for (const sh of pods) expect(await sh(DESCRIBE)).toBe(written);
      const volumes = (await bed.client.list(kinds.PersistentVolume)).filter(
        ({ spec }) => spec.claimRef.namespace === "copy",
      );
      expect(
        Object.fromEntries(volumes.map(({ spec }) => [spec.claimRef.name, spec.persistentVolumeReclaimPolicy])),
      ).toEqual({
        ...{ files: "Delete", raw: "Delete", "files-b": "Retain", "raw-b": "Retain" },
      });
      await bed.untilClean();
    });

    test("a namespace gets only its own folder of a mounted path, and no server that is another's", LONG, async () => {
      await bed.apply(
        bed.claim("zea", "nas", "64Mi"),
        object("BackupStore", undefined, "nas", { claimName: "nas", namespaces: ["*"] }),
      );
      await bed.as("copy").apply(bed.secret("copy", "keys", { RESTIC_PASSWORD: "another" }));
      for (const team of ["shop", "copy"]) {
        await bed.as(team).apply(object("BackupTarget", team, "nas", { storeName: "nas", secretName: "keys" }));
        await bed.untilReason(team, "nas", "Created");
      }
      await bed.as("copy").apply(bed.target("copy", "s3", "one/shop"));
      await bed.untilReason("copy", "s3", "EndpointNotOffered");
    });
  });

  test(
    "PostgreSQL under load is backed up on a schedule, and restored into another cluster",
    LONG,
    async ({ onTestFinished }) => {
      const [release] = readdirSync("/usr/lib/postgresql").sort().reverse();
      const home = `/usr/lib/postgresql/${release}`;
      const programs = "postgres initdb pg_ctl psql pgbench pg_amcheck pg_checksums"
        .split(" ")
        .map((name) => `${home}/bin/${name}`);
      const modules = ["plpgsql", "dict_snowball", "amcheck"].map((name) => `${home}/lib/${name}.so`);
      const files = [...programs, ...modules, `/usr/share/postgresql/${release}`, "/usr/bin/locale"];
      const SETTINGS = `export PATH=$PATH:${home}/bin PGDATA=/data/pg PGHOST=/data PGDATABASE=postgres`;
      const START = "pg_ctl start --wait --timeout=200 --log=/data/log -o '-k /data -c jit=off -c listen_addresses='";
      onTestFinished(() => bed.stop());

      bed = await startBackupBed(s3, { files });
      await bed.addTeam("shop");
      await bed.as("shop").apply(bed.target("shop", "s3", "two/shop"), bed.claim("shop", "db", "512Mi"));
      const load = `${SETTINGS}; initdb --data-checksums --no-sync; ${START}; pgbench --initialize; pgbench --client=2 --rate=50 --time=900 &`;
      const sql = (sh, query) => sh(`${SETTINGS}; psql -Atc '${query}'`);
      const first = await bed.startPod("shop", "db", { data: "db", script: load });
      const count = async (sh) => Number(await sql(sh, "select count(*) from pgbench_history"));
      const committed = await until(
        async () => ((seen) => seen > 50 && seen)(await count(first)),
        patiently("the load"),
      );
      await bed.as("shop").apply(
        object("VolumeSchedule", "shop", "often", {
          schedule: "* * * * *",
          keep: { last: 2 },
          backup: { targetName: "s3", keep: { last: 9 } },
        }),
      );
      await untilBackups("shop", (all) => all.some(isComplete));
      const later = await count(first);
      await bed.kubectl("delete", "namespace/shop", "--timeout=240s");
      await bed.untilClean();
      await bed.stop();

      bed = await startBackupBed(s3, { files });
      await bed.addTeam("shop");
      await bed.as("shop").apply(bed.target("shop", "s3", "two/shop", { readOnly: true }));
      await bed.untilReason("shop", "s3", "Opened");
      expect(await bed.as("shop").zea("volumes", "restore", "shop/db", "--node=node-1", "--timeout=4m")).toMatchObject(
        succeeded,
      );
      const second = await bed.startPod("shop", "db", { data: "db" });
      const control = await second("base64 --wrap=0 /data/pg/global/pg_control");
      await second(`${SETTINGS}; rm /data/pg/postmaster.pid /data/.s.PGSQL*; ${START}`);
      const restored = await count(second);
      expect([restored >= committed, restored < later]).toEqual([true, true]);
      const sums = [
        "abalance) from pgbench_accounts",
        "tbalance) from pgbench_tellers",
        "bbalance) from pgbench_branches",
        "delta) from pgbench_history",
      ];
      const balances = await sql(second, sums.map((sum) => `select sum(${sum}`).join(" union "));
      expect(balances).toMatch(/^-?\d+$/);
      expect(
        await second(
          `${SETTINGS}; pg_amcheck --install-missing --heapallindexed; pg_ctl stop --wait; pg_checksums --check`,
        ),
      ).toMatch(/Bad checksums: +0/);

      const folder = mkdtempSync(join(tmpdir(), "zea-read-"));
      onTestFinished(() => rmSync(folder, { recursive: true }));
      const env = { ...s3.env, RESTIC_PASSWORD: PASSWORD, RESTIC_REPOSITORY: `s3:${s3.endpoint}/backups/two/shop` };
      await output(restic, ["--no-cache", "restore", "latest", "--tag=claim=db,complete", `--target=${folder}`], {
        env,
      });
      expect(readFileSync(join(folder, "data/pg/global/pg_control"), "base64")).toBe(control);
    },
  );
}

describeRoot("backups on real kubelets", backupNeeds, tests, ["ZEA_TEST_LONG", ...SNAPSHOTTER_SETTINGS]);
