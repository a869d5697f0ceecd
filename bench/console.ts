import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { apiVersion } from "../src/api/fields.ts";
import { CSI_DRIVER } from "../src/render/names.ts";
import { mapAtOnce } from "../src/runtime/at-once.ts";
import { launchChromium, startUi } from "../test/support/browser.ts";
import { makeVolumes, startFront } from "./drain-linstor.ts";
import { type Bed, configuration, startBed, zeaOperator } from "./operator-bed.ts";
import { type Bench, type Row, type Suite, secondsFor, times, worst } from "./suite.ts";

const SEARCHES = ["d", "da", "data-", "data-4", "data-47", "team-7 node-3", "no such thing", "pvc-000001", ""];

export const consoleSuite: Suite = {
  name: "console",
  peer: "zea status --watch",
  method:
    "Chromium and `zea ui`, on 100 nodes and 10,000 volumes with their claims but no pods; a real API server, and LINSTOR's answers at their recorded size",
  async *run(bench) {
    const [nodes, count] = bench.small ? [6, 200] : [100, 10_000];
    const bed = await startBed(bench, nodes);
    const front = await startFront(bed.storage.url);
    try {
      const operator = await zeaOperator.start(bed);
      const cluster = { apiVersion, kind: "LinstorCluster", metadata: { name: "linstorcluster" }, spec: {} };
      await bed.apply(configuration("pools", { storagePools: [{ name: "files", fileThinPool: {} }] }), cluster);
      await bed.until("the satellites", () => bed.configured() === nodes);
      await operator.stop();
      bench.progress(`Making ${count} volumes and claims`);
      front.state.volumes = makeVolumes(count, nodes);
      await makeClaims(bed, front.state.volumes);
      bench.progress("Measuring");
      // On a busy machine, a reading is to be slow and not to fail.
      const flags = [`--kubeconfig=${bed.plane.kubeconfig}`, `--linstor-url=${front.url}`, "--request-timeout=5m"];
      yield* measure(bench, flags, front.state);
    } finally {
      front.stop();
      await bed.stop();
    }
  },
};

async function makeClaims({ apply, client }: Bed, volumes: { name: string }[]): Promise<void> {
  await apply(...times(20, (index) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name: `team-${index}` } })));
  const [size, shared] = [{ storage: "1Gi" }, { accessModes: ["ReadWriteOnce"], storageClassName: "" }];
  await mapAtOnce([...volumes.entries()], 32, async ([index, { name }]) => {
    const metadata = { namespace: `team-${index % 20}`, name: `data-${index}` };
    const spec = { ...shared, volumeName: name, resources: { requests: size } };
    await client.create({ apiVersion: "v1", kind: "PersistentVolumeClaim", metadata, spec });
    const own = { ...shared, capacity: size, claimRef: metadata, csi: { driver: CSI_DRIVER, volumeHandle: name } };
    await client.create({ apiVersion: "v1", kind: "PersistentVolume", metadata: { name }, spec: own });
  });
}

/** From the key to the frame that shows the result. */
function secondsToSearch(page: Page, text: string): Promise<number> {
  return page.getByLabel("Search").evaluate(async (input: HTMLInputElement, value) => {
    const start = performance.now();
    Object.assign(input, { value }).dispatchEvent(new Event("input"));
    await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
    return (performance.now() - start) / 1000;
  }, text);
}

/** The CPU time of the page's main thread so far, which a busy machine hardly changes. */
async function cpuClockOf(page: Page): Promise<() => Promise<number>> {
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable", { timeDomain: "threadTicks" });
  return async () =>
    (await session.send("Performance.getMetrics")).metrics.find(({ name }) => name === "TaskDuration")?.value ??
    Number.NaN;
}

async function* measure({ dist }: Bench, flags: string[], linstor: { requests: number }): AsyncIterable<Row> {
  const zea = join(dist, "zea.js");
  const watch = spawn(process.execPath, [zea, "status", "--watch", "-o", "json", ...flags], { stdio: "pipe" });
  const status = await secondsFor(() => once(watch.stdout, "data")).finally(() => watch.kill());
  const ofStatus = linstor.requests;

  const browser = await launchChromium();
  const newTab = async (): Promise<Page> => {
    const tab = await (await browser.newContext()).newPage();
    tab.setDefaultTimeout(300_000);
    return tab;
  };
  const page = await newTab();
  const started = performance.now();
  const ui = await startUi(zea, ["--no-open", "--interval=1h", ...flags]);
  try {
    const overview = async (tab: Page): Promise<void> => {
      await tab.goto(ui.link);
      await tab.getByText(/^\d+ Healthy$/).waitFor();
    };
    await page.goto(ui.link);
    await page.getByText(/^of \d+ up$/).waitFor();
    const nodes = (performance.now() - started) / 1000;
    await page
      .getByText(/^\d+ (Healthy|Unknown)$/)
      .first()
      .waitFor();
    const first = (performance.now() - started) / 1000;
    const text = await page.getByRole("main").innerText();
    if (text.includes("Could not see")) throw new Error(`the reading is not whole:\n${text}`);
    yield { name: "From the start of zea ui to nodes and pools", unit: "s", value: nodes, target: { atMost: 2 } };
    yield { name: "And to the volumes' health", unit: "s", value: first, peerMeasured: status, target: { ratio: 1.5 } };

    const loads: number[] = [];
    for (const _ of times(5, String)) {
      const tab = await newTab();
      loads.push(await secondsFor(() => overview(tab)));
      await tab.close();
    }
    yield { name: "Overview in a new tab, worst of 5", unit: "s", value: worst(loads), target: { atMost: 2 } };

    const visit = (hash: string, text: RegExp): Promise<number> =>
      secondsFor(() => page.goto(`${ui.origin}/#/${hash}`).then(() => page.getByText(text).first().waitFor()));
    yield { name: "The list of volumes", unit: "s", value: await visit("volumes", /in all$/), target: { atMost: 2 } };
    const [searches, costs]: [number[], number[]] = [[], []];
    const cpuClock = await cpuClockOf(page);
    for (const text of SEARCHES) {
      const before = await cpuClock();
      searches.push(await secondsToSearch(page, text));
      costs.push((await cpuClock()) - before);
      if (text.startsWith("no ") && (await page.locator("tbody tr").count()) > 0)
        throw new Error("nothing was searched");
    }
    yield { name: `A search, worst of ${SEARCHES.length}`, unit: "s", value: worst(searches), target: { atMost: 0.1 } };
    yield { name: "The page's CPU time for it", unit: "s", value: worst(costs), target: { atMost: 0.1 } };

    yield { name: "The map", unit: "s", value: await visit("map", /volumes on node-/), target: { atMost: 2 } };
    await visit("capacity", /If the largest node is lost/);
    await visit("map/node-1", /If it went down now/);
    await visit("volumes/team-1/data-1", /From pod to disk/);
    const value = linstor.requests - ofStatus;
    yield {
      name: "Requests of LINSTOR a reading, all pages",
      unit: "",
      value,
      peerMeasured: ofStatus,
      target: { ratio: 1 },
    };
  } finally {
    await Promise.all([browser.close(), ui.stop()]);
  }
}
