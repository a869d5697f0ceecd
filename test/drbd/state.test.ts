import fc from "fast-check";
import { expect, test } from "vitest";
import { parseEvent, UntrustedState } from "../../src/drbd/model/events.ts";
import { parseSettings, quorumFences } from "../../src/drbd/model/settings.ts";
import { applyEvent, fingerprint } from "../../src/drbd/model/state.ts";
import { filesOf, linesOf, read, scenarios, timeOf } from "./recordings.ts";

function merge(lines: string[]) {
  const resources = new Map();
  for (const line of lines) {
    const event = parseEvent(line);
    if (event) applyEvent(resources, event, timeOf(line) || 0);
  }
  return resources;
}
const summary = (lines: string[]) =>
  Object.fromEntries([...merge(lines)].map(([name, resource]) => [name, fingerprint(resource)]));
const only = (lines: string[]) => [...merge(lines).values()][0];

test("every stream, merged, agrees with every dump that was taken beside it", () => {
  let compared = 0;
  for (const scenario of scenarios) {
    const points = filesOf(scenario).filter((name) => /^\d\d-/.test(name));
    for (const [point, file] of points.flatMap((each) => filesOf(scenario, each).map((name) => [each, name]))) {
      if (!file.endsWith("now.events2")) continue;
      const dump = linesOf(scenario, point, file);
      const streams = filesOf(scenario)
        .filter((name) => name.startsWith(file.slice(0, 6)) && name.endsWith(".events2"))
        .map((name) => ({ name, lines: linesOf(scenario, name).filter((line) => timeOf(line) <= timeOf(dump[0])) }));
      const rebooted = streams.filter(({ name, lines }) => name.includes("boot2") && lines.length > 0);
      for (const { name, lines } of rebooted.length > 0 ? rebooted : streams.filter((each) => each.lines.length > 0)) {
        expect(summary(lines), `${scenario}/${name} at ${point}`).toEqual(summary(dump));
        compared++;
      }
    }
  }
  expect(compared).toBeGreaterThan(189);
});

test("a flicker of may_promote starts its time again, and the lost peer is remembered as Primary", () => {
  const lines = linesOf("04-primary-partitioned", "node-c.events2");
  const yeses = lines.filter((line) => /change resource .*may_promote:yes/.test(line));
  const resource = only(lines.slice(0, lines.indexOf(yeses[1]) + 1));
  expect(resource.promotableSince).toBe(timeOf(yeses[1]));
  expect(resource.peers.get("0")).toMatchObject({ name: "node-a", connection: "Connecting", roleWhenLost: "Primary" });
});

test("a destroyed resource leaves nothing, and a renamed one keeps its state", () => {
  expect(merge(linesOf("10-resize-multivolume-delete", "node-b.events2")).size).toBe(0);
  const renamed = only(linesOf("12-admin-actions", "node-b.events2"));
  expect([renamed.name, renamed.peers.size]).toEqual(["pvc-86a06abc-ab25-40b6-b462-fc6bd0204a92", 2]);
});

test("unknown fields, objects and verbs, huge counters and CRLF change nothing", () => {
  const lines = linesOf("04-primary-partitioned", "node-a.events2").slice(0, 24);
  const field = fc.constantFrom("ap-in-flight:18446744073709551608", "eta:nan", "__proto__:x", "new:a:b", "bare", "x:");
  const stranger = fc.constantFrom("", "change gadget name:other size:1", "ponder resource name:other");
  fc.assert(
    fc.property(fc.infiniteStream(fc.tuple(field, stranger)), (noise) => {
      const noisy = lines.flatMap((line) => {
        const [extra, other] = noise.next().value;
        return [`${line} ${extra}\r`, other];
      });
      expect(merge(noisy)).toEqual(merge(lines));
    }),
    { seed: 1 },
  );
});

test.each([
  "change resource name:never-announced may_promote:yes",
  "change device name:r volume:7 quorum:no",
  "change resource may_promote:yes",
  "change resource name:r may_promote:ye",
  "{ not an event",
])("%s is not trusted", (line) => {
  expect(() => merge(["exists resource name:r role:Secondary", line])).toThrow(UntrustedState);
});

test("settings are read from real output, and an error quotes none of it", () => {
  const text = read("07-io-error", "01-primary-without-quorum", "node-c.show.json");
  expect([...parseSettings(text).values()]).toEqual([
    { quorum: "majority", onNoQuorum: "io-error", pingTimeoutMs: 500 },
  ]);
  expect(parseSettings("[\n]\n").size).toBe(0);
  expect(() => parseSettings('[{"shared-secret": hunter2}]')).toThrow(/^show --json printed no JSON list$/);
});

test.each([
  ["majority", true],
  ["all", true],
  ["2", true],
  ["1", false],
  ["off", false],
  ["sometimes", false],
])("with two disks and a tie-breaker, quorum %s fences: %s", (quorum, fences) => {
  const resource = only(linesOf("03-primary-killed", "node-b.events2"));
  expect(quorumFences(resource, { quorum, onNoQuorum: "suspend-io" })).toBe(fences);
});
