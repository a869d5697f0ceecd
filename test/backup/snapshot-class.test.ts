import { readFileSync } from "node:fs";
import { Readable } from "node:stream";
import { expect, test } from "vitest";
import { formatFileProblem } from "../../src/cli/file-problem.ts";
import { readManifests } from "../../src/cli/manifests.ts";
import { preview } from "../../src/cli/preview.ts";

const example = readFileSync(new URL("../../examples/backups/volumes-to-s3.yaml", import.meta.url), "utf8");
const check = async (text) =>
  preview(await readManifests(["-"], Readable.from([Buffer.from(text)])), "piraeus-datastore").findings.map(
    formatFileProblem,
  );
const piraeus = (kind, spec) =>
  `---\n${JSON.stringify({ apiVersion: "piraeus.io/v1", kind, metadata: { name: "a" }, spec })}\n`;
const pool = (kind) => piraeus("LinstorSatelliteConfiguration", { storagePools: [{ name: "fast", [kind]: {} }] });
const [snapshotClass] = example.split("---\n");

test("the example passes, whole, in part, and beside a cluster that suits it", async () => {
  const cluster = piraeus("LinstorCluster", { linstorPassphraseSecret: "passphrase" }) + pool("lvmThinPool");
  for (const text of [example, snapshotClass, example + cluster]) expect(await check(text)).toEqual([]);
});

test.each([
  ["type: S3", "type: minio", /error.*not a valid type/],
  [/.*type: S3\n/, "", /warning.*no snapshot leaves the cluster/],
  [/.*remote-name.*\n/, "", /error.*needs a name for its remote/],
  ['style: "true"', "style: true", /error.*s3-use-path-style/],
  ['incremental: "false"', 'incremental: "no"', /error.*not a valid allow-incremental/],
  ["snap.linstor.csi.linbit.com/allow", "linstor.csi.linbit.com/allow", /warning.*ignores.*did you mean "snap.linstor/],
  ["allow-incremental", "allow-incremntal", /warning.*did you mean.*allow-incremental/],
  ["allow-incremental", "s3-secret-key", /error.*anyone can see them/],
  ['allow-incremental: "false"', "full-snapshot-after: 7d", /error.*such as 168h/],
  ["bucket: volume-backups", "bucket: s3://volume-backups", /error.*only the bucket's name/],
  [/.*signing-region.*\n/, "", /warning.*add snap.linstor.csi.linbit.com\/s3-signing-region/],
  [/.*path-style.*\n/, "", /warning.*in front of this host/],
  ["deletionPolicy: Retain\n", "", /error.*deletionPolicy.*required/],
  ["driver: linstor.csi.linbit.com", "driver: linstor.csi.linbit.org", /warning.*not LINSTOR's driver/],
  ["secret-namespace: piraeus-datastore", "secret-namespace: default", /warning.*is in namespace piraeus-datastore/],
  ["access-key:", "AWS_ACCESS_KEY_ID:", /error.*lacks access-key/],
  ["name: linstor-csi-controller", "name: linstor-controller", /warning.*nothing here lets/],
  ["resourceNames: [volume-backups]", "resourceNames: [other]", /warning.*nothing here lets/],
  [/$/, piraeus("LinstorCluster", {}), /warning.*master passphrase/],
  [/$/, pool("lvmPool"), /warning.*use thin LVM or ZFS/],
])("%s changed to %j is caught", async (right, wrong, message) => {
  expect(await check(example.replace(right, wrong))).toEqual([expect.stringMatching(message)]);
});

test("a Secret without a namespace is caught, and so are two buckets under one remote's name", async () => {
  expect(await check(snapshotClass.replace(/.*secret-namespace.*\n/, ""))).toEqual([
    expect.stringMatching(/error.*both a name and a namespace/),
  ]);
  const second = snapshotClass.replace("name: s3", "name: two").replace("bucket: volume-backups", "bucket: other");
  expect(await check(`${example}---\n${second}`)).toEqual(
    Array(2).fill(expect.stringContaining("whichever comes first stays")),
  );
});
