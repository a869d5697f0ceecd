import fc from "fast-check";
import { expect, test } from "vitest";
import { imageComponents } from "../../src/api/image-source.ts";
import { chooseImages, loadImages } from "../../src/render/images.ts";
import { containersOf, isWorkload, names, node, render, SATELLITE } from "./fixtures.ts";

const DIGEST = `sha256:${"a".repeat(64)}`;
const document = (components, base = "mirror.example") => JSON.stringify({ base, components });
const satelliteImage = (entry) => document({ "linstor-satellite": { image: "server", ...entry } });
const resolve = (data, spec = {}, { env, placeholder = "linstor-satellite", ...context } = {}) =>
  chooseImages(loadImages(data, env), spec, context).resolve(placeholder);
const pods = ({ objects }) => objects.filter(isWorkload).map(({ spec }) => spec.template.spec);

test("each component that imageSource.tags can name has a built-in image", () => {
  for (const placeholder of imageComponents) expect(resolve(undefined, {}, { placeholder })).toMatch(/^\S+\/\S+:v\d/);
});

test("each source of an image beats those before it", () => {
  const data = { "1.yaml": satelliteImage({ tag: "v1" }) };
  const imageSource = { repository: "source.example/", tag: "v2" };
  const spec = { repository: "spec.example", imageSource };
  expect(resolve(undefined)).toBe("quay.io/piraeusdatastore/piraeus-server:v1.35.3");
  expect(resolve(data)).toBe("mirror.example/server:v1");
  expect(resolve(data, { repository: "spec.example" })).toBe("spec.example/server:v1");
  expect(resolve(data, spec)).toBe("source.example/server:v2");
  expect(resolve(data, { imageSource: { tag: "v2", tags: { "linstor-satellite": "v3" } } })).toMatch(/:v3$/);
  const env = { "RELATED_IMAGE_linstor-satellite": "any/one:v4" };
  expect(resolve(data, spec, { env })).toBe("any/one:v4");
  expect(resolve(data, spec, { env: { ...env, "RELATED_IMAGE_linstor-satellite_server": "this/one" } })).toBe(
    "this/one",
  );
});

test("keys are read in byte order, and a later entry replaces an earlier one whole", () => {
  const data = { "2": satelliteImage({ tag: "two" }), "10": satelliteImage({ tag: "ten", digest: DIGEST }) };
  expect(resolve(data)).toBe("mirror.example/server:two");
});

test.each([{ tag: "v1", digest: DIGEST }, { tag: `v1@${DIGEST}` }])(
  "a digest pins until a tag is chosen: %j",
  (entry) => {
    const data = { a: satelliteImage(entry) };
    expect(resolve(data)).toBe(`mirror.example/server:v1@${DIGEST}`);
    expect(resolve(data, { imageSource: { tag: "v2" } })).toBe("mirror.example/server:v2");
  },
);

test("imageSource.tag upgrades LINSTOR and nothing else", () => {
  const upgraded = pods(render({ imageSource: { tag: "v9" } })).flatMap(containersOf);
  expect(names(upgraded.filter(({ image }) => image.endsWith(":v9")))).toEqual([
    "run-migration",
    "linstor-controller",
    "metrics",
    "setup-lvm-configuration",
    "linstor-satellite",
  ]);
});

test("imageSource's repository, policy and secrets reach every pod, sidecars and satellites included", () => {
  const imageSource = { repository: "mirror.example", pullPolicy: "Always", pullSecrets: ["a", { name: "b" }] };
  const result = render({ imageSource }, [], { pullSecret: "global" });
  expect(pods(result)).toHaveLength(7);
  for (const pod of pods(result)) {
    expect(names(pod.imagePullSecrets)).toEqual(["a", "b", "global"]);
    for (const { image, imagePullPolicy } of containersOf(pod)) {
      expect([image.split("/")[0], imagePullPolicy]).toEqual(["mirror.example", "Always"]);
    }
  }
  expect(result.get("ServiceAccount", "satellite").imagePullSecrets).toEqual([{ name: "global" }]);
});

test("a patch can use a placeholder, and its own images stay", () => {
  const images = ["linstor-csi:old", "busybox", "example/linstor-csi", "linstor-csi:5000/tool"];
  const containers = images.map((image, index) => ({ name: `c${index}`, image }));
  const pod = render({}, [{ podTemplate: { spec: { containers } } }]).pod(SATELLITE);
  expect(pod.containers.slice(0, 4).map(({ image }) => image)).toEqual([
    "quay.io/piraeusdatastore/piraeus-csi:v1.13.2",
    ...images.slice(1),
  ]);
});

test("satellites run an external controller's version, unless the user chose one", () => {
  const context = { externalVersion: "1.36.0" };
  const image = (spec) => render(spec, [], context).container(SATELLITE).image;
  expect(image({ externalController: { url: "http://a:3370" } })).toMatch(/:v1.36.0$/);
  expect(image({})).toMatch(/:v1.35.3$/);
  const text = satelliteImage({ tag: "v1", digest: DIGEST });
  expect(resolve({ "0_stock.yaml": text }, {}, context)).toBe("mirror.example/server:v1.36.0");
  expect(resolve({ "1_override.yaml": text }, {}, context)).toContain(DIGEST);
  expect(resolve({}, { imageSource: { tag: "v2" } }, context)).toMatch(/:v2$/);
});

test.each([
  ["Red Hat Enterprise Linux 8.10 (Ootpa)", "almalinux8"],
  ["Rocky Linux 9.4 (Blue Onyx)", "almalinux9"],
  ["AlmaLinux 10.0 (Purple Lion)", "almalinux10"],
  ["Oracle Linux Server 9.5", "almalinux9"],
  ["Red Hat Enterprise Linux CoreOS 412.86.202306132230-0 (Ootpa)", "almalinux8"],
  ["Red Hat Enterprise Linux CoreOS 418.94.202501221327-0", "almalinux9"],
  ["Red Hat Enterprise Linux CoreOS 9.6.20250523-0 (Plow)", "almalinux9"],
  ["Red Hat Enterprise Linux CoreOS 10.1.20260126-0", "almalinux10"],
  ["Ubuntu 22.04.5 LTS", "jammy"],
  ["Ubuntu 24.04.1 LTS", "noble"],
  ["Debian GNU/Linux 12 (bookworm)", "bookworm"],
  ["Debian GNU/Linux 13 (trixie)", "trixie"],
  ["Some Other Linux 1.0", "resolute"],
])("%s gets the loader for %s", (osImage, loader) => {
  const { container } = render({}, [], { nodes: [node("n1", { osImage })] });
  expect(container(SATELLITE, "drbd-module-loader").image).toBe(`quay.io/piraeusdatastore/drbd9-${loader}:v9.3.4`);
});

test("a precompiled loader needs no headers, and other systems keep the built-in one", () => {
  const match = [{ osImage: "(?i)^flatcar", image: "prebuilt", precompiled: true }];
  const images = loadImages({ a: document({ "drbd-module-loader": { tag: "v9", match } }) });
  const nodes = [node("n1", { osImage: "Flatcar 4" }), node("n2")];
  const { container, pod, problems } = render({}, [], { images, nodes });
  expect(container(SATELLITE, "drbd-module-loader").image).toBe("mirror.example/prebuilt:v9");
  expect(container(SATELLITE, "drbd-module-loader").env[0]).toEqual({ name: "LB_HOW", value: "shipped_modules" });
  expect(JSON.stringify(pod(SATELLITE))).not.toContain("usr-src");
  expect(container("linstor-satellite.n2", "drbd-module-loader").image).toContain("drbd9-noble");
  expect(names(pod("linstor-satellite.n2").volumes)).toContain("usr-src");
  expect(problems).toEqual([]);
});

test.each([
  ["base: [", "is not YAML"],
  ["- a", "must be a map"],
  ["components: {a: {image: b, tag: 1.30}}", "in quotes"],
  ["components: {a: {image: b, tag: 'v 1'}}", "must be an image tag"],
  ["components: {a: {match: [{osImage: '(?=x)', image: b}]}}", "regular expression"],
])("the bad document %j holds all workloads rather than change their version", (text, reason) => {
  const { objects, blocked, problems } = render({}, [], { images: loadImages({ "1_mine.yaml": text }) });
  expect(problems).toMatchObject([{ severity: "error", source: { kind: "ConfigMap" }, path: ["data", "1_mine.yaml"] }]);
  expect(problems[0].message).toContain(reason);
  expect(objects.filter(isWorkload)).toEqual([]);
  expect(blocked.map(isWorkload)).toEqual(Array(7).fill(true));
});

test("what would silently have no effect is a warning", () => {
  const { problems } = loadImages({ a: document({ "linstor-csi": { tag: "v2" }, other: { image: "b", tags: "v1" } }) });
  expect(problems.map(({ severity, message }) => `${severity} ${message}`)).toEqual([
    expect.stringMatching(/^warning .*no field "tags"/),
    expect.stringMatching(/^warning .*"linstor-csi".*no image/),
    expect.stringMatching(/^warning .*"other".*no tag/),
  ]);
});

test("a document reads the same with a BOM, CRLF and comments, and with no base", () => {
  const text = "\uFEFF---\r\n# mine\r\ncomponents:\r\n  linstor-satellite:\r\n    image: server\r\n    tag: v1\r\n";
  expect(resolve({ a: text, empty: "" })).toBe("quay.io/piraeusdatastore/server:v1");
});

test("no document makes loading or choosing throw", () => {
  const any = fc.jsonValue({ maxDepth: 2 });
  const rule = fc.record({ osImage: fc.oneof(fc.string(), any), image: any });
  const entry = fc.oneof(any, fc.record({ image: any, tag: any, match: fc.array(rule) }, { requiredKeys: [] }));
  const key = fc.constantFrom("linstor-satellite", "__proto__", "constructor");
  fc.assert(
    fc.property(key, entry, (name, value) => {
      expect(resolve({ a: document({ [name]: value }) })).toEqual(expect.any(String));
    }),
    { seed: 1, numRuns: 150 },
  );
});
