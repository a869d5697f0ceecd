// What users type into fields and flags.
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseCron } from "../../src/api/cron.ts";
import { verifySettings } from "../../src/api/integrity.ts";
import { parsePatchText } from "../../src/api/patch.ts";
import { isCidr } from "../../src/api/rules/cidr.ts";
import { deletionFlag } from "../../src/cli/diagnose/plan-files.ts";
import { wrap } from "../../src/cli/diagnose/screen.ts";
import { timeFlag } from "../../src/cli/volumes/restore.ts";
import { capacityCsv } from "../../src/diagnose/capacity/csv.ts";
import { tagOf } from "../../src/kube/model/release.ts";
import { parseProxy } from "../../src/kube/proxy.ts";
import { parseControllerUrls } from "../../src/linstor/model/urls.ts";
import { layoutOf } from "../../src/lvm/layout.ts";
import { describeDatabase, withoutSecrets } from "../../src/migrate/common/database-url.ts";
import { attachNetworks } from "../../src/render/networks.ts";
import { damagedText, either, expectSurvives, settings } from "./damage.ts";

const NOW = Date.parse("2027-03-27T12:00:00Z");
const NETWORKS = "k8s.v1.cni.cncf.io/networks";

test.each([
  [
    "a cron line",
    damagedText("*/15 2-4 1,15 JAN-JUN MON", "0 2 L * 5#2", "@daily"),
    (text) => {
      const next = parseCron(text);
      if (typeof next === "function") expect(next(NOW)).toBeGreaterThan(NOW);
      else expect(next.message).not.toMatch(/Cannot read|is not a function|call stack/);
    },
  ],
  [
    "a time zone",
    damagedText("Europe/Vienna"),
    (text) => expect(parseCron("@daily", text).field ?? "timeZone").toBe("timeZone"),
  ],
  [
    "a time to restore",
    damagedText("2027-01-31T14:30Z", "2027-02-28 15:30:10+01:00", "90m"),
    (text) => new Date(timeFlag(text, NOW)).toISOString(),
    /^Write a time/,
  ],
  [
    "a window for verifying",
    damagedText("22:00-05:00"),
    (window) => expect(verifySettings({ window }).window?.every((minute) => minute < 1440) ?? true).toBe(true),
  ],
  [
    "a network",
    damagedText("10.0.0.0/8", "fd00::/64"),
    (text) => expect(!isCidr(text) || /^[\da-f:./]+$/i.test(text)).toBe(true),
  ],
  [
    "a patch",
    fc.oneof(
      either([{ op: "move", from: "/a", path: "/b" }]),
      damagedText("kind: Pod\nmetadata:\n  name: &a b\nc: *a\n"),
    ),
    parsePatchText,
    /^(the (JSON |strategic merge )?patch|operation \d+ of) /,
  ],
  ["--delete", damagedText("linstorclusters.piraeus.io/a"), deletionFlag, /^(Write KIND|That kind)/],
  [
    "a proxy's address",
    damagedText("socks5://me:pw@[::1]:1080", "proxy:3128"),
    (text) => expect(parseProxy(text, "it").protocol).toMatch(/^(https?|socks5h?):$/),
    /^it is not a proxy's address/,
  ],
  [
    "LINSTOR's URLs",
    damagedText("linstor+ssl://a:3371,http://[fd00::1]:80"),
    (text) => {
      for (const { origin } of parseControllerUrls(text, false)) expect(URL.canParse(origin), origin).toBe(true);
    },
    /^(no )?LINSTOR controller URL/,
  ],
  [
    "a database's URL",
    damagedText("jdbc:postgresql://me:pw@db/linstor?password=pw&ssl=true"),
    (url) => {
      expect(describeDatabase(url)).toMatch(/^\w{2,10}$/);
      expect(withoutSecrets(url, url)).toMatch(/^\**$/);
    },
  ],
  ["an image", damagedText("quay.io:443/a/b:v1.2@sha256:01"), (text) => expect(text).toContain(tagOf(text) ?? "")],
  [
    "a pod's networks",
    fc.oneof(either([{ name: "a", namespace: "b" }]), damagedText("b/a@eth1, c")),
    (text) => {
      const annotations = { [NETWORKS]: text };
      const daemonSet = { kind: "DaemonSet", spec: { template: { metadata: { annotations }, spec: {} } } };
      const problems = attachNetworks(daemonSet, [{ name: "n", networkAttachment: "fast" }], "zea");
      if (problems.length === 0) expect(annotations[NETWORKS]).toContain("fast");
    },
  ],
  [
    "a message to wrap",
    damagedText("Run `zea why pvc a`, and then wait."),
    (text) => expect(wrap(text, 20).join("")).not.toMatch(/\p{Cc}/u),
  ],
])("damage to %s gives a sound value or a clear error", (_, input, read, refusal?) =>
  expectSurvives(input, read, 100, refusal),
);

test("any name is one cell of the CSV, and no formula", () => {
  const name = fc.string({ unit: fc.constantFrom(...'a1,;" =+-@\t\r\n') });
  const property = fc.property(name, (namespace) => {
    const csv = capacityCsv({ pools: [], namespaces: [{ namespace, volumes: 7 }] }, "namespace");
    const [, quoted, plain] = /^.*\n(?:"((?:[^"]|"")*)"|([^",\r\n]*)),7,+\n$/.exec(csv);
    expect(plain ?? quoted.replaceAll('""', '"')).toBe(/^[=+@\t\r-]/.test(namespace) ? `'${namespace}` : namespace);
  });
  fc.assert(property, settings(100));
});

// In quadratic time each of these takes far longer than a test may.
test("2 MB of one character in a database's URL or an option of lvcreate are got through", () => {
  expect(withoutSecrets("it is hunter2", `jdbc:${"/".repeat(2e6)}?password=hunter2`)).toBe("it is ***");
  expect(layoutOf([`-${"y".repeat(2e6)}`, "-m1"]).legs).toBe(2);
});

test("an address with a mistyped number is refused", () => {
  expect(() => parseControllerUrls("http://10.0.0.256:3370", false)).toThrow("has no valid host");
});
