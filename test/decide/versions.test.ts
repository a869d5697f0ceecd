import { expect, test } from "vitest";
import { judgeImage } from "../../src/decide/versions.ts";
import { imageRelease } from "../../src/kube/model/release.ts";

test.each([
  ["r/s:v1.2.3", "mirror/s:v1.2.3", "1.2.3", false, undefined],
  ["r/s:v1.2.3", "r/s:v1.2.4", "1.2.3", false, "early"],
  ["r/s:v1.2.3", "r/s:v1.2.4", undefined, false, "early"],
  ["r/s:v1.2.3", "r/s:v1.2.4", "1.2.4", false, "swap"],
  ["r/s:v1.2.3", "r/s:v1.2.5", "1.2.4", true, "early"],
  ["r/s:v1.2.3", "r/s:v1.2.3", "1.2.4", true, "early"],
  ["typo/s:v1.2.4", "r/s:v1.2.4", "1.2.4", true, "swap"],
  ["r/s:blue", "r/s:green", "1.2.4", true, "swap"],
  ["r/s:blue", "r/s:green", "1.2.4", false, undefined],
])("from %s to %s, under controller %s, mismatch %s: %s", (running, wanted, controllerVersion, mismatch, verdict) => {
  expect(judgeImage({ running, wanted, controllerVersion, mismatch })).toBe(verdict);
});

test("a release is read from the tag alone", () => {
  const images = ["r:5000/s:v1.35.3@sha256:ab", "s:1.2.3-rc.1", "10.0.0.1:5000/s", "r/s@sha256:1.2.3", "s:latest"];
  expect(images.map(imageRelease)).toEqual(["1.35.3", "1.2.3", undefined, undefined, undefined]);
});
