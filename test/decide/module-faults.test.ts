import { expect, test } from "vitest";
import { moduleFault } from "../../src/decide/nodes/module-faults.ts";
import { statusOf } from "../../src/diagnose/status/report.ts";

test.each([
  ["9.1.23", "9.2.20"],
  ["9.2.19", "9.2.20"],
  ["9.3.0", "9.3.4"],
  ["9.3.3", "9.3.4"],
  ...["9.2.20", "9.3.4", "9.3.10", "9.4.0", "8.4.11", "", undefined].map((sound) => [sound, undefined]),
])("DRBD %s is to be replaced by %s", (version, mended) => {
  expect(moduleFault(version)?.match(/load (\S+) or later/)[1]).toBe(mended);
});

test("zea status names the nodes that have such a module loaded", () => {
  const satellites = Object.entries({ old: "9.3.3", new: "9.3.4" }).map(([name, loaded]) => ({
    metadata: { name },
    status: { drbdModule: { loaded } },
  }));
  const { problems } = statusOf({ namespace: "zea", at: new Date(), unseen: [{}], absent: [], satellites });
  const named = problems.filter(({ message }) => message.includes("DRBD"));
  expect(named).toMatchObject([{ severity: "warning", name: "old", command: "zea doctor --node old" }]);
});

test("zea status names a DRBD 9.3 under a LINSTOR that cannot make it replicate during a resync", () => {
  const said = (loaded, version) => {
    const satellites = [{ metadata: { name: "a" }, status: { drbdModule: { loaded } } }];
    const observed = { namespace: "zea", at: new Date(), unseen: [{}], absent: [], linstorVersion: { version } };
    return statusOf({ ...observed, satellites }).problems.filter(({ reason }) => reason === "ModuleUnsafe");
  };
  expect(said("9.3.4", "1.32.3")).toMatchObject([{ message: expect.stringMatching(/LINSTOR to 1.33.*9.2.20/) }]);
  expect([said("9.3.4", "1.33.0"), said("9.2.20", "1.32.3")]).toEqual([[], []]);
});
