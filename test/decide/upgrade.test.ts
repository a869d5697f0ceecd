import { expect, test } from "vitest";
import { healthObstacle, judgeUpgrade } from "../../src/decide/disruption/upgrade.ts";
import { layoutOf } from "../../src/decide/volumes/replicas.ts";
import { OK, TIE, volume } from "./volumes.ts";

const wanted = "example.com/server:v1.36.0";
const down = { controllerReady: false };
const waits = (text) => ({ wait: expect.stringMatching(text) });

test.each([
  ["a running controller", {}, "check"],
  ["one that does not run", down, waits(/does not run.*forceUpgradeTo to v1\.36\.0$/)],
  ["one that has never answered", { ...down, lastVersion: undefined }, "start"],
  ["one that was taken over and has not answered", { ...down, lastVersion: undefined, inherited: true }, waits(/run/)],
  ["one whose upgrade never came up, and is taken back", { ...down, lastVersion: "1.36.0" }, "start"],
  ["consent for this version", { ...down, settings: { forceUpgradeTo: "v1.36.0" } }, "force"],
  ["consent left over from another", { settings: { forceUpgradeTo: "v1.35.3" } }, "check"],
  ["a tag that names no version", { ...down, wanted: "server:latest" }, waits(/forceUpgradeTo to server:latest$/)],
  ["consent for that image", { wanted: "server:latest", settings: { forceUpgradeTo: "server:latest" } }, "force"],
  ["consent during a pause", { settings: { forceUpgradeTo: "v1.36.0", paused: true } }, waits(/paused/)],
  ["consent for a downgrade", { lastVersion: "1.37.0", settings: { forceUpgradeTo: "v1.36.0" } }, waits(/allowDown/)],
])("an upgrade with %s", (_, facts, expected) => {
  expect(judgeUpgrade({ wanted, lastVersion: "1.35.3", controllerReady: true, ...facts })).toEqual(expected);
});

const healthy = volume("v", { a: OK, b: OK, c: TIE });
const amended = (resources, fields) => layoutOf(resources.map((one) => ({ ...one, ...fields })));

test.each([
  ["LINSTOR is silent", { layout: undefined }, "waiting for LINSTOR"],
  ["a node without volumes is lost", { offline: ["d"] }, "the satellite on d is not connected"],
  ["a replica's node is drained", { draining: new Set(["b"]) }, "v has a replica on b, which is drained"],
  ["a replica is behind", { layout: layoutOf(volume("v", { a: OK, b: "Outdated" })) }, "v is Outdated on b"],
  ["a node was given up", { layout: amended(volume("v", { a: OK }), { placeCount: 2 }) }, "v has 1 of its 2 replicas"],
  ["a volume is frozen", { layout: layoutOf(volume("v", { a: OK }, { scores: { a: 0 } })) }, "v refuses I/O"],
  [
    "a plain volume is silent",
    { layout: amended(volume("v", { a: null }), { layer_object: {} }) },
    "v is unknown on a",
  ],
])("it waits while %s, and gives the way out", (_, facts, expected) => {
  const health = { layout: amended(healthy, { placeCount: 2 }), offline: [], draining: new Set() };
  expect(healthObstacle(wanted, health)).toBeUndefined();
  expect(healthObstacle(wanted, { ...health, ...facts })).toMatch(new RegExp(`^${expected}.*forceUpgradeTo`));
});
