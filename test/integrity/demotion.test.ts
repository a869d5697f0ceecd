import { expect, test } from "vitest";
import { canSplit, isDemotionOff, switchDemotion } from "../../src/decide/integrity/demotion.ts";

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

test.each([
  ["two disks without quorum", "off", [true, true], true],
  ["four disks that need two", 2, [true, true, true, true], true],
  ["three disks that need two", 2, [true, true, true], false],
  ["two disks that need a majority", "majority", [true, true], false],
  ["one disk", "off", [true], false],
  ["a diskless replica, which needs the demotion", "off", [true, true, false], false],
  ["a quorum that is not known", undefined, [true, true], false],
])("the demotion is off in advance, or not, with %s", (_, votes, disks, expected) => {
  const replicas = disks.map((diskful) => ({ diskful }));
  expect(canSplit({ quorum: votes && { votes }, replicas })).toBe(expected);
});
