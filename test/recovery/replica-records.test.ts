// The operator's records on real lvm2 and in real files, for a volume as a real LINSTOR has shown it.
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { resourceDefinitionSchema, resourceSchema } from "../../src/linstor/model/objects.ts";
import { applyRecords } from "../../src/operator/controllers/records/apply.ts";
import { wantedRecords } from "../../src/operator/controllers/records/plan.ts";
import { readDisks } from "../../src/protect/recovery/replicas.ts";
import { run } from "../../src/runtime/subprocess.ts";
import { lvmLacks, privateGroup } from "../support/lvm.ts";

const [shown, ...replicas] = readFileSync(
  new URL("../fixtures/linstor-on-drbd/one-volume-in-full.jsonl", import.meta.url),
  "utf8",
)
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line));
const { name } = shown;
const poolOn = (node_name, group) => ({
  ...{ node_name, storage_pool_name: "pool1", provider_kind: group.startsWith("/") ? "FILE_THIN" : "LVM" },
  props: { "StorDriver/StorPoolName": group },
});
const pv = {
  metadata: { name },
  spec: {
    capacity: { storage: "256Mi" },
    claimRef: { namespace: "default", name: "data-a-0", uid: "u" },
    csi: { driver: "linstor.csi.linbit.com", volumeHandle: name },
  },
  status: { phase: "Bound" },
};
const wanted = (group, { labels = undefined, pvs = [pv], resources = replicas, select_filter = undefined } = {}) =>
  wantedRecords({
    definitions: [
      resourceDefinitionSchema.parse({ ...shown, volume_definitions: [{ volume_number: 0, size_kib: 262144 }] }),
    ],
    resources: resources.map((one) => resourceSchema.parse(one)),
    groups: [{ name: shown.resource_group_name, props: {}, select_filter }],
    pools: ["node-1", "node-2", "node-3"].map((node) => poolOn(node, group)),
    pvs,
    claims: { get: () => ({ metadata: { uid: "u", labels } }) },
  });

test("only replicas with a disk get a record, and only while there is a PersistentVolume", () => {
  expect([...wanted("vg").keys()]).toEqual(["node-1", "node-2"]);
  expect(JSON.stringify(wanted("vg").get("node-1"))).not.toContain("REDACTED");
  expect(wanted("vg", { pvs: [] }).size).toBe(0);
});

test("a volume without DRBD gets a record, though LINSTOR reports no state of it", () => {
  const [{ volumes, ...replica }] = replicas;
  const bare = { ...replica, layer_object: { type: "STORAGE" }, volumes: volumes.map(({ state: _, ...one }) => one) };
  expect([...wanted("vg", { resources: [bare] }).keys()]).toEqual(["node-1"]);
});

test.skipIf(lvmLacks)("a record is written once, and again when the claim or the LV changes", async () => {
  const vg = await privateGroup();
  onTestFinished(vg.close);
  await vg.lvm("lvcreate", "--size=260m", "--zero=n", `--name=${name}_00000`, "--addtag=theirs", vg.name);
  const changes = [];
  const inSatellite = (command) => {
    if (command[0] !== "lvs") changes.push(command[0]);
    return run("/sbin/lvm", command, { env: vg.environment });
  };
  const apply = (labels) => applyRecords(inSatellite, wanted(vg.name, { labels }).get("node-1"), new Date());
  const read = async () => (await readDisks(inSatellite, "node-1", [poolOn("node-1", vg.name)], () => false))[0].record;

  for (const _ of [1, 2]) expect(await apply(undefined)).toBe(true);
  expect(changes).toEqual(["lvchange"]);
  const nodes = [0, 1].map((nodeId) => ({ node: `node-${nodeId + 1}`, nodeId }));
  expect(await read()).toMatchObject({
    claim: { name: "data-a-0" },
    layout: { layers: ["DRBD", "STORAGE"], replicas: nodes },
  });

  await apply({ app: "db" });
  await vg.lvm("lvextend", "--size=300m", `${vg.name}/${name}_00000`);
  await apply({ app: "db" });
  expect(changes).toHaveLength(3);
  expect(await read()).toMatchObject({ claim: { labels: { app: "db" } }, written: { deviceBytes: 300 * 2 ** 20 } });
  expect(await vg.lvm("lvs", "--noheadings", "-o", "lv_tags", vg.name)).toMatch(/^ *theirs,zea\.record\.00=[^,]+$/);
});

test.skipIf(process.platform !== "linux")(
  "an image's record is a file beside it, which goes after the image",
  async () => {
    const directory = mkdtempSync(join(tmpdir(), "zea pool %s: "));
    onTestFinished(() => rmSync(directory, { recursive: true }));
    const image = `${name}_00000.img`;
    const others = { "pvc-gone_00000.img.record": "1.x", "pvc-other_00000.img": "", "pvc-other_00000.img.record": "" };
    for (const [file, text] of Object.entries({
      [image]: "data",
      "mine.img.record": "notes",
      "odd\nname.img": "",
      ...others,
    }))
      writeFileSync(join(directory, file), text);
    const programs = [];
    const inSatellite = ([program, ...args]) => {
      programs.push(program);
      return program === "lvs" ? Promise.resolve({ code: 5, stdout: "", stderr: "no LVM" }) : run(program, args);
    };
    const select_filter = { storage_pool_list: ["pool1"] };
    const records = wanted(`${directory}/`, { labels: { app: "db" }, select_filter }).get("node-1");
    for (const _ of [1, 2]) expect(await applyRecords(inSatellite, records, new Date())).toBe(true);

    expect(programs.filter((program) => program === "mv")).toHaveLength(1);
    expect(readdirSync(directory).filter((file) => file.includes(".record"))).toEqual(
      [`${image}.record`, "mine.img.record", "pvc-other_00000.img.record"].sort(),
    );
    expect(readFileSync(join(directory, image), "utf8")).toBe("data");
    const thin = poolOn("node-1", directory);
    const thick = { ...thin, storage_pool_name: "a-thick-one", provider_kind: "FILE" };
    thin.props["StorDriver/internal/AllocationGranularity"] = "1";
    const disks = await readDisks(inSatellite, "node-1", [thick, thin], () => false);
    expect(disks.find((disk) => disk.name === `${name}_00000`)).toMatchObject({
      ...{ store: "file", pool: "pool1", unitKib: 1, isSparseFile: true },
      record: { claim: { name: "data-a-0", labels: { app: "db" } }, written: { deviceBytes: 4 } },
    });
  },
);
