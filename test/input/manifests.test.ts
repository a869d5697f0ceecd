// From the bytes of a file to rendered objects, as `zea check`, `render` and `sandbox -f` go.
import { Readable } from "node:stream";
import { expect, test } from "vitest";
import { formatFileProblem } from "../../src/cli/file-problem.ts";
import { readManifests } from "../../src/cli/manifests.ts";
import { preview } from "../../src/cli/preview.ts";
import { cluster, configuration, connection, storageClass } from "../api/objects.ts";
import { damagedJson, expectSurvives } from "./damage.ts";

async function check(text) {
  const { objects, findings } = preview(await readManifests(["-"], Readable.from([Buffer.from(text)])), "storage");
  return { objects, said: findings.map(formatFileProblem) };
}

/** `word` stands wherever a user chooses a name or a key. */
function manifestsWith(word) {
  const labels = { [word]: "yes" };
  const matchExpressions = [{ key: word, operator: "Exists" }];
  const add = [{ op: "add", path: `/metadata/annotations/${word}`, value: "added" }];
  const podTemplate = {
    metadata: { labels },
    spec: { containers: [{ name: "linstor-satellite", env: [{ name: word }] }] },
  };
  const images = JSON.stringify({ components: { [word]: { image: "a", tag: "b", match: [{ osImage: "^U" }] } } });
  const node = (name, own) => ({
    apiVersion: "v1",
    kind: "Node",
    metadata: { name, labels: own },
    spec: { taints: [] },
  });
  const snapshots = { "snap.linstor.csi.linbit.com/type": "S3", "snap.linstor.csi.linbit.com/remote-name": word };
  return [
    node("with", labels),
    node("without", {}),
    cluster({ nodeAffinity: { nodeSelectorTerms: [{ matchExpressions }] }, properties: [{ name: word, value: "a" }] }),
    configuration({
      nodeSelector: labels,
      storagePools: [{ name: word, lvmPool: {} }],
      properties: [{ name: word, valueFrom: { nodeFieldRef: `metadata.labels['${word}']` } }],
      patches: [{ target: { kind: "DaemonSet", annotationSelector: `!${word}` }, patch: JSON.stringify(add) }],
      podTemplate,
    }),
    connection({ selector: [{ matchLabels: [{ key: word }] }], paths: [{ name: word, interface: word }] }),
    storageClass({ storagePool: word, xReplicasOnDifferent: `${word}: 1` }),
    { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "image-config" }, data: { [word]: images } },
    { apiVersion: "v1", kind: "Secret", metadata: { name: "keys" }, data: { [word]: "" } },
    {
      apiVersion: "snapshot.storage.k8s.io/v1",
      kind: "VolumeSnapshotClass",
      metadata: { name: "example" },
      driver: "linstor.csi.linbit.com",
      deletionPolicy: "Retain",
      parameters: {
        ...snapshots,
        "csi.storage.k8s.io/snapshotter-secret-name": "keys",
        "csi.storage.k8s.io/snapshotter-secret-namespace": "storage",
      },
    },
  ];
}

test.each(["constructor", "toString", "valueOf"])("%s is a name like any other", async (word) => {
  // Of the same length and order, so that nothing else moves. Only the digests of the contents differ.
  const plain = `${word.slice(0, -1)}z`;
  const [actual, expected] = await Promise.all([word, plain].map((one) => check(JSON.stringify(manifestsWith(one)))));
  const text = (result) => JSON.stringify(result).replace(/[\da-f]{16,}/g, "digest");
  expect(text(actual)).toBe(text(expected).replaceAll(plain, word));
  const satellites = actual.objects.filter(({ metadata }) => metadata.name.startsWith("linstor-satellite."));
  expect(satellites).toMatchObject([
    { metadata: { name: "linstor-satellite.with", annotations: { [word]: "added" } } },
  ]);
});

test("__proto__ is refused where Kubernetes would refuse it", async () => {
  const { said } = await check(JSON.stringify(manifestsWith("__proto__")));
  expect(said).toContainEqual(expect.stringContaining('"__proto__" is not a label key'));
  expect(said).toContainEqual(expect.stringContaining('"__proto__" is not a valid pool name'));
});

test("damaged manifests give findings of one line each, and never an exception", () =>
  expectSurvives(
    damagedJson(manifestsWith("fast")),
    async (text) => expect((await check(text)).said.join("")).not.toContain("\n"),
    100,
  ));
