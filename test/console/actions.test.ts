import { expect, test } from "vitest";
import { prepare } from "../../src/console/actions.ts";

test.for([
  [2, "1", "db"],
  [2, "2", "db"],
  [2, "3", undefined],
  [0, "3", "db"],
])("with %i replicas last seen, scaling to %s takes the name %s", ([seen, replicas, confirm]) => {
  const volumes = [{ claim: "shop/db", replicas: Array(seen).fill({ diskful: true }) }];
  const asked = { action: "scale", namespace: "shop", claim: "db", replicas };
  expect(prepare({ typed: String }, asked, { volumes }).confirm).toBe(confirm);
});
