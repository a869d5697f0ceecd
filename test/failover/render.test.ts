import { expect, test } from "vitest";
import { renderCluster } from "../../src/render/cluster.ts";
import { loadImages } from "../../src/render/images.ts";
import { cluster, settings, view } from "../render/fixtures.ts";

const image = "registry.example.com/zea:v1";
const agent = (spec = {}, more = {}) =>
  view(renderCluster(cluster(spec), { ...settings, image, ...more })).container("ha-controller");
const patched = (container) => ({
  highAvailabilityController: { podTemplate: { spec: { containers: [{ name: "ha-controller", ...container }] } } },
});

test("the agent runs from Zea's image, with the arguments that a patch gives it", () => {
  const args = ["/agent", "--v=3", "--fail-over-timeout=30s"];
  expect(agent(patched({ args }))).toMatchObject({ image, command: ["zea", "failover"], args });
  expect(agent({ repository: "mirror.example" }).image).toBe(image);
});

test("the agent runs as root, which Zea's image does not by default", () => {
  expect(agent().securityContext).toMatchObject({ runAsUser: 0, privileged: true });
});

test("the agent can write drbdsetup's lock files", () => {
  expect(agent().volumeMounts).toContainEqual({ name: "zea-drbd-locks", mountPath: "/var/run/drbd/lock" });
});

test.each([
  ["the operator has not been told its image", {}, { image: undefined }],
  ["a tag is chosen", { imageSource: { tags: { "ha-controller": "v1.3.2" } } }, {}],
  ["a patch names it", patched({ image: "quay.io/piraeusdatastore/piraeus-ha-controller:v1.3.2" }), {}],
  [
    "the image ConfigMap names it",
    {},
    { images: loadImages({ "1.yaml": "components: {ha-controller: {image: piraeus-ha-controller}}" }) },
  ],
  [
    "the environment names it",
    {},
    { images: loadImages({}, { "RELATED_IMAGE_ha-controller": "x/piraeus-ha-controller" }) },
  ],
])("Piraeus's agent is used when %s", (_, spec, more) => {
  const { image: chosen, command, args } = agent(spec, more);
  expect([chosen, command, args]).toEqual([
    expect.stringContaining("piraeus-ha-controller"),
    undefined,
    ["/agent", "--v=1"],
  ]);
});

test("a patch that sets the command is taken to mean Piraeus's agent", () => {
  expect(agent(patched({ command: ["/agent"] })).image).toContain("piraeus-ha-controller");
});

test("only Zea's agent may end a pod in its kubelet's place", () => {
  const role = (more) =>
    renderCluster(cluster({}), { ...settings, ...more }).objects.find(
      ({ kind, metadata }) => kind === "ClusterRole" && metadata.name === "ha-controller",
    );
  const verbs = (more) => role(more).rules.find(({ resources }) => resources.includes("pods/status"))?.verbs;
  expect([verbs({ image }), verbs({ image: undefined })]).toEqual([["patch"], undefined]);
});
