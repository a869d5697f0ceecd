import { expect, test } from "vitest";
import { validate } from "../../src/api/validate.ts";
import { applyTo } from "../../src/diagnose/plan/apply.ts";
import { judge } from "../../src/operator/admission/review.ts";

const cluster = (spec) => ({ apiVersion: "piraeus.io/v1", kind: "LinstorCluster", metadata: { name: "main" }, spec });

test.each([
  [{}, ["error"]],
  [{ autoTLS: { enabled: false } }, []],
  [{ internalTLS: { secretName: "own" } }, []],
  [{ externalController: { url: "http://linstor.example.com:3370" } }, []],
])("internalTLS on a cluster that had %j gives %j", (before, severities) => {
  const problems = validate(cluster({ internalTLS: {} }), { ...cluster(before), status: { numberOfVolumes: 1 } });
  expect(problems.map(({ severity }) => severity)).toEqual(severities);
});

const withTls = (reason) => ({ numberOfVolumes: 3, conditions: [{ type: "TLS", status: "False", reason }] });

test.each([
  [{ numberOfVolumes: 0 }, []],
  [undefined, ["warning"]],
  [withTls("InProgress"), ["error"]],
  [withTls("TakenOver"), ["warning"]],
  [withTls("Waiting"), ["warning"]],
])("internalTLS on a cluster with the status %j gives %j", (status, severities) => {
  const problems = validate(cluster({ internalTLS: {} }), { ...cluster({}), status });
  expect(problems.map(({ severity }) => severity)).toEqual(severities);
});

test.each([
  ["the operator has not seen that yet", { status: "True", reason: "AsExpected", observedGeneration: 1 }, ["error"]],
  ["satellites still have to restart", { reason: "InProgress", observedGeneration: 2 }, ["error"]],
  ["all have restarted", { reason: "Disabled", observedGeneration: 2 }, []],
  ["another field has changed since", { reason: "Disabled", observedGeneration: 1 }, []],
  ["all have the user's certificates", { status: "True", reason: "AsExpected", observedGeneration: 2 }, []],
])("with autoTLS off, where %s", (_, condition, severities) => {
  const status = { numberOfVolumes: 1, conditions: [{ type: "TLS", status: "False", ...condition }] };
  const previous = { ...cluster({ autoTLS: { enabled: false } }), metadata: { name: "main", generation: 2 }, status };
  for (const spec of [{ internalTLS: {} }, { externalController: { url: "http://linstor.example.com:3370" } }])
    expect(validate(cluster(spec), previous).map(({ severity }) => severity)).toEqual(severities);
});

test("admission and `zea plan` refuse it with the remedy, even if autoTLS goes off in the same change", () => {
  const object = cluster({ internalTLS: {}, autoTLS: { enabled: false } });
  const oldObject = { ...cluster({}), status: { numberOfVolumes: 1 } };
  const remedy = expect.stringContaining("first set spec.autoTLS.enabled to false");
  expect(judge({ uid: "1", object, oldObject })).toMatchObject({ allowed: false, status: { message: remedy } });
  expect(applyTo(oldObject, object, {}).problems).toMatchObject([{ severity: "error", remedy }]);
});
