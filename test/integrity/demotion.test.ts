import { expect, test } from "vitest";
import { isDemotionOff, switchDemotion } from "../../src/decide/integrity/demotion.ts";

const OPTION = "DrbdOptions/Resource/on-suspended-primary-outdated";

function switched(props, isOff) {
  const { override_props, delete_props = [] } = switchDemotion(props, isOff) ?? {};
  return Object.fromEntries(
    Object.entries({ ...props, ...override_props }).filter(([key]) => !delete_props.includes(key)),
  );
}

test.for([{}, { [OPTION]: "force-secondary" }, { [OPTION]: "disconnect" }])(
  "a split brain leaves %o as it was",
  (props) => {
    const during = switched(props, true);
    expect(during[OPTION]).toBe("disconnect");
    expect(switchDemotion(during, true)).toBeUndefined();
    expect(switched(during, false)).toEqual(props);
    expect(switchDemotion(props, false)).toBeUndefined();
  },
);

test("a value that somebody sets during the split is the one that stays afterwards", () => {
  const changed = { ...switched({}, true), [OPTION]: "force-secondary" };
  expect(isDemotionOff(changed)).toBe(true);
  for (const props of [changed, switched(changed, true)])
    expect(switched(props, false)).toEqual({ [OPTION]: "force-secondary" });
});
