import { expect, test } from "vitest";
import { validate } from "../../src/api/validate.ts";

const cluster = (spec) => ({ apiVersion: "piraeus.io/v1", kind: "LinstorCluster", metadata: { name: "main" }, spec });

test.each([
  [{}, ["warning"]],
  [{ autoTLS: { enabled: false } }, []],
  [{ internalTLS: { secretName: "own" } }, []],
  [{ externalController: { url: "http://linstor.example.com:3370" } }, []],
])("internalTLS on a cluster that had %j gives %j", (before, severities) => {
  const problems = validate(cluster({ internalTLS: {} }), cluster(before));
  expect(problems.map(({ severity }) => severity)).toEqual(severities);
});
