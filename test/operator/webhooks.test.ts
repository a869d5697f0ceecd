import { expect, test } from "vitest";
import { keepSelectors, UNREVIEWED_HOOK, validatingWebhooks } from "../../src/operator/admission/webhooks.ts";

test("the drain guard keeps the selectors that it had under its earlier name", () => {
  const wanted = validatingWebhooks({ serviceName: "zea", namespace: "zea", caBundle: "", token: "t" });
  const namespaceSelector = { matchLabels: { guarded: "true" } };
  const upgraded = keepSelectors(wanted, [
    { name: "drain-guard.zea.piraeus.io", namespaceSelector, objectSelector: {} },
  ]);
  expect(upgraded).toEqual(
    wanted.map((one) => (one.name === UNREVIEWED_HOOK.name ? { ...one, namespaceSelector } : one)),
  );
  expect(keepSelectors(wanted, upgraded)).toEqual(upgraded);
});
