import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { kinds, schemaOf } from "../../src/api/crds.ts";
import { formatProblem } from "../../src/api/problem.ts";
import { validate, validateManifest } from "../../src/api/validate.ts";
import { cluster, configuration, connection, satellite, verdicts, withPools } from "./objects.ts";

const expression = (requirement) => ({ nodeAffinity: { nodeSelectorTerms: [{ matchExpressions: [requirement] }] } });
const term = "spec.nodeAffinity.nodeSelectorTerms[0]";
const property = (entry) => configuration({ properties: [{ name: "Aux/x", ...entry }] });
const patched = (patch, target?) => configuration({ patches: [{ patch, target }] });
const daemonSet = "kind: DaemonSet\nmetadata: {name: linstor-satellite}\n";
const pod = (spec) => configuration({ podTemplate: { spec } });

describe("accepts", () => {
  test.each([
    ["a cluster without a spec", cluster(undefined)],
    ["nulls, which a server drops", cluster({ controller: null, apiTLS: null, nodeSelector: { a: null } })],
    ["fields of a newer CRD, once a server has stored them", cluster({ fromTheFuture: 1 })],
    ["several controllers", cluster({ externalController: { url: "https://a:3371,linstor://b,c:3370,http://[::1]" } })],
    ["pull secrets in both spellings", cluster({ imageSource: { pullSecrets: ["a", { name: "b" }] } })],
    [
      "a full image source",
      cluster({ imageSource: { repository: "r:5000/a/b", tag: "v1.35.3", tags: { "csi-resizer": "v2" } } }),
    ],
    ["a toleration of every taint", cluster({ tolerations: [{ operator: "Exists" }] })],
    [
      "directives and nulls in a pod template",
      pod({ volumes: [{ name: "a", $patch: "delete" }], nodeSelector: { a: null } }),
    ],
    [
      "quantities as numbers and text",
      pod({ containers: [{ name: "a", resources: { limits: { cpu: 0.5, memory: "1Gi" } } }] }),
    ],
    ["a strategic patch without a target", patched(daemonSet)],
    [
      "a JSON patch written as JSON",
      patched('[{"op":"remove","path":"/a"}]', { name: "linstor-.*|x", labelSelector: "a in (b)" }),
    ],
    [
      "an annotation key with capitals",
      property({ valueFrom: { nodeFieldRef: "metadata.annotations['Example.com/A']" } }),
    ],
    ["In without values on a connection", connection({ selector: [{ matchLabels: [{ key: "a", op: "In" }] }] })],
    [
      "Go's durations",
      configuration({
        evacuationStrategy: { attachedVolumeReattachTimeout: "0", unattachedVolumeAttachTimeout: "1h1.5m" },
      }),
    ],
    ["a shared pool", withPools({ name: "san", lvmPool: { sharedSpace: "san1", externalLocking: true } })],
    ["objects of other kinds", { apiVersion: "v1", kind: "Service", metadata: { name: "a" }, spec: 1 }],
  ])("%s", (_, object) => expect(validate(object)).toEqual([]));
});

describe("refuses", () => {
  test.each([
    ["a bad label key", cluster({ nodeSelector: { "a b": "c" } }), 'spec.nodeSelector["a b"]'],
    ["a bad label value", configuration({ nodeSelector: { a: "b c" } }), "spec.nodeSelector.a"],
    ["an unknown operator", cluster(expression({ key: "a", operator: "in" })), `${term}.matchExpressions[0].operator`],
    ["In without values", cluster(expression({ key: "a", operator: "In" })), `${term}.matchExpressions[0].values`],
    [
      "Gt on a word",
      cluster(expression({ key: "a", operator: "Gt", values: ["b"] })),
      `${term}.matchExpressions[0].values`,
    ],
    [
      "Exists with values",
      cluster(expression({ key: "a", operator: "Exists", values: ["b"] })),
      `${term}.matchExpressions[0].values`,
    ],
    ["a toleration without a key", cluster({ tolerations: [{ effect: "NoSchedule" }] }), "spec.tolerations[0].key"],
    ["an unknown effect", cluster({ tolerations: [{ key: "a", effect: "Noschedule" }] }), "spec.tolerations[0].effect"],
    ["a URL with a bad port", cluster({ externalController: { url: "http://a:port" } }), "spec.externalController.url"],
    [
      "a URL list with spaces",
      cluster({ externalController: { url: "http://a, http://b" } }),
      "spec.externalController.url",
    ],
    ["an impossible Secret", cluster({ apiTLS: { apiSecretName: "My Secret" } }), "spec.apiTLS.apiSecretName"],
    ["negative replicas", cluster({ controller: { replicas: -1 } }), "spec.controller.replicas"],
    ["replicas beyond 32 bits", cluster({ controller: { replicas: 2 ** 31 } }), "spec.controller.replicas"],
    ["a property listed twice", cluster({ properties: [{ name: "a" }, { name: "a" }] }), "spec.properties[1]"],
    [
      "a repository with a scheme",
      cluster({ imageSource: { repository: "https://r" } }),
      "spec.imageSource.repository",
    ],
    ["a whole image as a tag", cluster({ imageSource: { tag: "piraeus-server:v1" } }), "spec.imageSource.tag"],
    [
      "a pull secret that is no name",
      cluster({ imageSource: { pullSecrets: [{ secret: "a" }] } }),
      "spec.imageSource.pullSecrets[0]",
    ],
    [
      "a wrong type in a component's pod",
      cluster({ csiNode: { podTemplate: { spec: { hostNetwork: "yes" } } } }),
      "spec.csiNode.podTemplate.spec.hostNetwork",
    ],
    [
      "a number as a variable's value",
      pod({ containers: [{ env: [{ value: 1 }] }] }),
      "spec.podTemplate.spec.containers[0].env[0].value",
    ],
    [
      "a bad quantity",
      pod({ containers: [{ resources: { limits: { memory: "1GB" } } }] }),
      "spec.podTemplate.spec.containers[0].resources.limits.memory",
    ],
    ["a patch that is no YAML", patched("a: [", {}), "spec.patches[0].patch"],
    ["a patch that is a word", patched("hello", {}), "spec.patches[0].patch"],
    ["a patch without a name", patched("kind: DaemonSet", {}), "spec.patches[0].patch"],
    ["two patches in one text", patched(`${daemonSet}---\n${daemonSet}`), "spec.patches[0].patch"],
    ["an unknown operation", patched("- {op: delete, path: /a}", {}), "spec.patches[0].patch"],
    ["a move from nowhere", patched("- {op: move, path: /a}", {}), "spec.patches[0].patch"],
    ["a JSON patch without a target", patched("- {op: remove, path: /a}"), "spec.patches[0].target"],
    ["a glob as a target", patched(daemonSet, { name: "*" }), "spec.patches[0].target.name"],
    [
      "a bad selector as a target",
      patched(daemonSet, { labelSelector: "a: b" }),
      "spec.patches[0].target.labelSelector",
    ],
    ["a property without a source", property({ value: "" }), "spec.properties[0]"],
    [
      "a property with two sources",
      property({ value: "a", valueFrom: { nodeFieldRef: "metadata.name" } }),
      "spec.properties[0]",
    ],
    [
      "a field outside metadata",
      property({ valueFrom: { nodeFieldRef: "spec.podCIDR" } }),
      "spec.properties[0].valueFrom.nodeFieldRef",
    ],
    [
      "a wildcard in valueFrom",
      property({ valueFrom: { nodeFieldRef: "metadata.labels['a*']" } }),
      "spec.properties[0].valueFrom.nodeFieldRef",
    ],
    [
      "one key in expandFrom",
      property({ expandFrom: { nodeFieldRef: "metadata.labels['a']" } }),
      "spec.properties[0].expandFrom.nodeFieldRef",
    ],
    [
      "a name template with a delimiter",
      property({ expandFrom: { nodeFieldRef: "metadata.labels", nameTemplate: "$1", delimiter: "," } }),
      "spec.properties[0].expandFrom.delimiter",
    ],
    [
      "a duration without a unit",
      configuration({ evacuationStrategy: { attachedVolumeReattachTimeout: "5" } }),
      "spec.evacuationStrategy.attachedVolumeReattachTimeout",
    ],
    [
      "values with the default op",
      connection({ selector: [{ matchLabels: [{ key: "a", values: ["b"] }] }] }),
      "spec.selector[0].matchLabels[0].values",
    ],
    ["a satellite without a cluster", satellite({}), "spec.clusterRef"],
    [
      "a satellite's pool without a type",
      satellite({ clusterRef: {}, storagePools: [{ name: "data" }] }),
      "spec.storagePools[0]",
    ],
  ])("%s", (_, object, path) => expect(verdicts(object)).toEqual([`error ${path}`]));

  test.each([
    ["a name with a dot", { name: "a.b", lvmPool: {} }, ".name"],
    ["a type that is null", { lvmThinPool: null }, ""],
    ["two types", { lvmPool: {}, zfsPool: {} }, ""],
    ["a slash in the volume group", { lvmThinPool: { volumeGroup: "a/b" } }, ".lvmThinPool.volumeGroup"],
    ["a relative directory", { filePool: { directory: "data" } }, ".filePool.directory"],
    ["a trailing slash", { fileThinPool: { directory: "/data/" } }, ".fileThinPool.directory"],
    ["devices for files", { filePool: {}, source: { hostDevices: ["/dev/a"] } }, ".source"],
    ["a source without devices", { lvmPool: {}, source: { optionalDevices: true } }, ".source.hostDevices"],
    [
      "a device that leaves /dev",
      { lvmPool: {}, source: { hostDevices: ["/dev/../etc/passwd"] } },
      ".source.hostDevices[0]",
    ],
    ["/dev itself", { lvmPool: {}, source: { hostDevices: ["/dev/"] } }, ".source.hostDevices[0]"],
    ["one device twice", { lvmPool: {}, source: { hostDevices: ["/dev/a", "/dev/a"] } }, ".source.hostDevices[1]"],
    ["a shared space without a letter", { lvmPool: { sharedSpace: "12" } }, ".lvmPool.sharedSpace"],
    [
      "a shared space and devices",
      { lvmPool: { sharedSpace: "a" }, source: { hostDevices: ["/dev/a"] } },
      ".lvmPool.sharedSpace",
    ],
    ["locking without sharing", { lvmPool: { externalLocking: true } }, ".lvmPool.externalLocking"],
  ])("a pool with %s", (_, pool, path) => {
    expect(verdicts(withPools({ name: "data", ...pool }))).toEqual([`error spec.storagePools[0]${path}`]);
  });

  test("one device in two pools", () => {
    const source = { hostDevices: ["/dev/sdb"] };
    const object = withPools({ name: "one", lvmPool: {}, source }, { name: "two", zfsPool: {}, source });
    expect(verdicts(object)).toEqual(["error spec.storagePools[1].source.hostDevices[0]"]);
  });
});

describe("warns about", () => {
  test.each([
    ["a patch for the Pod of old releases", patched("kind: Pod\nmetadata: {name: satellite}"), "spec.patches[0]"],
    ["a misspelt field in a patch", patched(`${daemonSet}spec: {templat: {}}`), "spec.patches[0].patch"],
    ["a misspelt field in a pod template", pod({ hostNetwrok: true }), "spec.podTemplate.spec.hostNetwrok"],
    [
      "arguments without a source",
      withPools({ name: "data", zfsPool: { zpoolCreateArguments: ["-f"] } }),
      "spec.storagePools[0].zfsPool.zpoolCreateArguments",
    ],
    ...[
      ["filePool", "directory", "/mnt/data.1"],
      ["lvmPool", "volumeGroup", "vg.1"],
      ["zfsPool", "zPool", "tank/a:b"],
    ].map(([type, field, value]) => [
      `a ${field} that LINSTOR refuses`,
      withPools({ name: "data", [type]: { [field]: value } }),
      `spec.storagePools[0].${type}.${field}`,
    ]),
    [
      "a pool's property without a value",
      withPools({ name: "data", lvmPool: {}, properties: [{ name: "a" }] }),
      "spec.storagePools[0].properties[0]",
    ],
    [
      "two pools of one name",
      withPools({ name: "data", lvmPool: {} }, { name: "data", zfsPool: {} }),
      "spec.storagePools[1].name",
    ],
    ["a term that matches nothing", cluster({ nodeAffinity: { nodeSelectorTerms: [{}] } }), term],
    ["a LINSTOR tag without its v", cluster({ imageSource: { tag: "1.35.3" } }), "spec.imageSource.tag"],
    ["two repositories", cluster({ repository: "a", imageSource: { repository: "b" } }), "spec.repository"],
  ])("%s", (_, object, path) => expect(verdicts(object)).toEqual([`warning ${path}`]));
});

describe("in a file", () => {
  const said = (object) => validateManifest(object).problems.map(formatProblem);

  test.each([
    [cluster({ nodeSelecter: {} }), 'spec.nodeSelecter: unknown field "nodeSelecter"; did you mean "nodeSelector"?'],
    [cluster({ internalTls: {} }), 'spec.internalTls: unknown field "internalTls"; did you mean "internalTLS"?'],
    [
      cluster({ pullPolicy: "Always" }),
      'spec.pullPolicy: unknown field "pullPolicy"; it belongs at spec.imageSource.pullPolicy',
    ],
    [
      withPools({ name: "data", lvmPool: { source: {} } }),
      'spec.storagePools[0].lvmPool.source: unknown field "source"; it belongs at spec.storagePools[0].source',
    ],
    [
      configuration({ podTemplate: { hostNetwork: true } }),
      'spec.podTemplate.hostNetwork: unknown field "hostNetwork"; it belongs at spec.podTemplate.spec.hostNetwork',
    ],
    [
      cluster({ imageSource: { tags: { haController: "v1" } } }),
      'spec.imageSource.tags.haController: unknown component "haController"; did you mean "ha-controller"?',
    ],
    [
      cluster({ nodeSelector: { a: true } }),
      "spec.nodeSelector.a: expected text, found the boolean true; put the value in quotes",
    ],
    [configuration({ ipFamilies: ["ipv6"] }), 'spec.ipFamilies[0]: "ipv6" is not allowed; did you mean "IPv6"?'],
    [{ ...cluster({}), metadata: {} }, "metadata.name: the object has no name; add metadata.name"],
  ])("a slip is named with its remedy: %#", (object, message) => expect(said(object)).toEqual([message]));

  test("__proto__ and constructor are keys like any other", () => {
    const spec = JSON.parse('{"__proto__": {"repository": 1}, "constructor": 1, "nodeSelector": {"constructor": "a"}}');
    const { object, problems } = validateManifest(cluster(spec));
    expect(problems.map(({ path }) => path.join("."))).toEqual(["spec.__proto__", "spec.constructor"]);
    expect(object.spec).toEqual({ nodeSelector: { constructor: "a" } });
  });

  test("a password in a URL is not repeated", () => {
    const messages = said(cluster({ externalController: { url: "ftp://admin:hunter2@host" } }));
    expect(messages).toHaveLength(1);
    expect(messages[0]).not.toContain("hunter2");
  });
});

/** Mostly values of the schema's shape, with anything at all mixed in. */
function roughly(schema) {
  const { properties, items, additionalProperties, type } = schema;
  const fitting = properties
    ? fc.record(Object.fromEntries(Object.entries(properties).map(([key, field]) => [key, roughly(field)])), {
        requiredKeys: schema.required ?? [],
      })
    : items
      ? fc.array(roughly(items), { maxLength: 2 })
      : additionalProperties
        ? fc.dictionary(fc.string(), fc.string(), { maxKeys: 2 })
        : schema.enum
          ? fc.constantFrom(...schema.enum)
          : ({
              string: fc.oneof(fc.constant("data"), fc.string({ minLength: 3 })),
              integer: fc.nat(),
              boolean: fc.boolean(),
            }[type] ?? fc.dictionary(fc.constantFrom("spec", "name"), fc.jsonValue({ maxDepth: 2 })));
  return fc.oneof({ arbitrary: fitting, weight: 150 }, { arbitrary: fc.jsonValue({ maxDepth: 1 }), weight: 1 });
}

test.each(kinds)(
  "any $kind gets one-line answers, is left unchanged, and may keep its spec in an update",
  (definition) => {
    const spec = roughly(schemaOf(definition).properties.spec);
    const wrap = (value) => ({ ...cluster(value), kind: definition.kind });
    fc.assert(
      fc.property(spec, spec, (now, then) => {
        const written = JSON.stringify(now);
        for (const problem of validate(wrap(now), wrap(then)))
          expect(formatProblem(problem)).toMatch(/^spec.*: .+; .+$/);
        expect(validate(wrap(now), wrap(now)).filter(({ severity }) => severity === "error")).toEqual([]);
        expect(JSON.stringify(now)).toBe(written);
      }),
      { seed: 3, numRuns: 150 },
    );
  },
);

test.each([
  ["0", ["warning spec.rollout.waveTimeout"]],
  ["-5m", ["warning spec.rollout.waveTimeout"]],
  ["1s", []],
])("a wave timeout of %s gives %j", (waveTimeout, expected) => {
  expect(verdicts(cluster({ rollout: { waveTimeout } }))).toEqual(expected);
});

test.each([
  [{ after: "0" }, ["error spec.repair.after"]],
  [{ afterDrain: "-5m" }, ["error spec.repair.afterDrain"]],
  [{ after: "1d" }, ["error spec.repair.after"]],
  [{ after: "1s", afterDrain: "2h" }, []],
])("repair with %j gives %j", (repair, expected) => {
  expect(verdicts(cluster({ repair }))).toEqual(expected);
});
