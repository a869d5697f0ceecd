// The raw block policy as the operator writes it under its own account. The operator is stopped before any class exists.
import { beforeAll, describe, expect, test } from "vitest";
import { refusedPool } from "../../src/decide/pools/raw-block.ts";
import { ALLOW_UNERASED, RAW_BLOCK_POLICY, thickPoolsIn } from "../../src/render/raw-block-policy.ts";
import { until } from "../support/control-plane.ts";

const DRIVER = "linstor.csi.linbit.com";
const REFUSAL = "can use the thick LVM pool thick,";
const annotated = (key, value) => ({ metadata: { annotations: { [key]: value } } });
const CLASSES = [
  ["thick", { storagePool: "thick" }, true],
  ["mixed", { [`${DRIVER}/STORAGEPOOL`]: "thin Thick" }, true],
  ["any-pool", undefined, true],
  ["empty-pool", { storagePool: "" }, true],
  ["not-encrypted", { encryption: "true", layerList: "drbd storage" }, true],
  ["declined", {}, true, annotated(ALLOW_UNERASED, "false")],
  ["default", {}, true, annotated("storageclass.kubernetes.io/is-default-class", "true")],
  ["thin", { storagePool: "thin thicker" }, false],
  ["luks", { [`${DRIVER}/layerList`]: "drbd LUKS storage" }, false],
  ["accepted", {}, false, annotated(ALLOW_UNERASED, "true")],
];

const classOf = (name, parameters, more = {}) => ({
  apiVersion: "storage.k8s.io/v1",
  kind: "StorageClass",
  provisioner: DRIVER,
  allowVolumeExpansion: true,
  parameters,
  ...more,
  metadata: { name, ...more.metadata },
});
const size = (storage) => ({ resources: { requests: { storage } } });
const claim = (storageClassName, spec = {}, metadata = {}) => ({
  apiVersion: "v1",
  kind: "PersistentVolumeClaim",
  metadata: { name: "new", namespace: "default", ...metadata },
  spec: { storageClassName, volumeMode: "Block", accessModes: ["ReadWriteOnce"], ...size("1Gi"), ...spec },
});

export function rawBlockTests(plane, start) {
  const tryOut = async (args, input = undefined) =>
    (await plane.tryKubectl([...args, "--namespace=default", "--dry-run=server"], input)).stderr;
  const create = (object) => tryOut(["create", "--filename=-"], JSON.stringify(object));
  const patch = (name, change) => tryOut(["patch", "pvc", name, "--type=merge", `--patch=${JSON.stringify(change)}`]);

  /** Runs the operator, which reaches no LINSTOR, with `name` as the only thick pool of any configuration. */
  async function runWithPool(name) {
    const storagePools = [
      { name, lvmPool: {} },
      { name: "thin", lvmThinPool: {} },
    ];
    const kind = "LinstorSatelliteConfiguration";
    await plane.apply({ apiVersion: "piraeus.io/v1", kind, metadata: { name: "pools" }, spec: { storagePools } });
    const daemon = await start("operator", ["--no-webhook", "--namespace=piraeus-datastore"]);
    const isWritten = async () => {
      const { items } = await plane.get("validatingadmissionpolicies,validatingadmissionpolicybindings");
      const [policy, binding] = items.filter(({ metadata }) => metadata.name === RAW_BLOCK_POLICY);
      return binding && thickPoolsIn(policy).includes(name.toLowerCase());
    };
    await until(isWritten, { signal: daemon.crashed, what: "the raw block policy" });
    await daemon.stop();
  }

  describe("raw block claims, with the operator down", () => {
    beforeAll(async () => {
      await plane.apply(claim("thick", {}, { name: "early" }), claim(undefined, {}, { name: "classless" }));
      await plane.apply(claim("thick", { volumeName: "pv" }, { name: "bound" }));
      const handedOver = annotated("volume.kubernetes.io/storage-provisioner", DRIVER).metadata;
      await plane.apply(claim("thick", {}, { name: "waiting", ...handedOver }));
      const bound = '--patch={"status":{"phase":"Bound"}}';
      await plane.kubectl("patch", "pvc/bound", "--namespace=default", "--subresource=status", "--type=merge", bound);
      await runWithPool("Thick");
      await plane.apply(
        classOf("foreign", undefined, { provisioner: "example.com" }),
        ...CLASSES.map(([name, parameters, , more]) => classOf(name, parameters, more)),
      );
      await until(async () => (await create(claim("default"))).includes(REFUSAL), { what: "a refusal" });
    });

    test.each(CLASSES.map(([name, parameters, refused, more]) => ({ name, parameters, refused, more })))(
      "of the class $name are refused: $refused, as doctor foretells",
      async ({ name, parameters, refused, more }) => {
        const expected = refused ? expect.stringContaining(`StorageClass ${name} ${REFUSAL}`) : "";
        expect(await create(claim(name))).toEqual(expected);
        expect(refusedPool(classOf(name, parameters, more), ["thick"])).toBe(refused ? "thick" : undefined);
      },
    );

    test("every way to get new space is refused", async () => {
      const beta = annotated("volume.beta.kubernetes.io/storage-class", "thick").metadata;
      const dataSource = { kind: "PersistentVolumeClaim", name: "bound" };
      for (const object of [claim(undefined), claim("thin", {}, beta), claim("thick", { dataSource })])
        expect(await create(object)).toContain(REFUSAL);
      expect(await patch("bound", { spec: size("1025Mi") })).toContain(REFUSAL);
      expect(await patch("classless", { spec: { storageClassName: "thick" } })).toContain(REFUSAL);
      expect(await patch("early", annotated("volume.kubernetes.io/storage-provisioner", DRIVER))).toContain(REFUSAL);
    });

    test("one that was waiting before the pool and the class is not bound to a new volume, only to a saved one", async () => {
      const { uid } = (await plane.get("pvc/waiting", "--namespace=default")).metadata;
      expect(await patch("waiting", { spec: { volumeName: `pvc-${uid}` } })).toContain(REFUSAL);
      expect(await patch("waiting", { spec: { volumeName: `pvc-${crypto.randomUUID()}` } })).toBe("");
    });

    test("file systems, other drivers, saved claims and other edits pass", async () => {
      const ofThick = [{ volumeMode: undefined }, { volumeName: "saved" }].map((spec) => claim("thick", spec));
      for (const object of [...ofThick, claim("foreign"), claim("absent"), claim("")])
        expect(await create(object)).toBe("");
      for (const name of ["bound", "early"])
        expect(await patch(name, { metadata: { labels: { a: "b" }, finalizers: null } })).toBe("");
    });

    test("a pool is not forgotten while LINSTOR does not answer", async () => {
      await runWithPool("other");
      expect(thickPoolsIn(await plane.get(`validatingadmissionpolicy/${RAW_BLOCK_POLICY}`))).toEqual([
        "other",
        "thick",
      ]);
    });

    test("the refusal gives a command that lifts it", async () => {
      const [, command] = /can run: kubectl (.*)/.exec(await create(claim("thick")));
      await plane.kubectl(...command.split(" "));
      await until(async () => (await patch("bound", { spec: size("2Gi") })) === "", { what: "leave to grow" });
      expect(await create(claim("mixed"))).toContain(REFUSAL);
    });
  });
}
