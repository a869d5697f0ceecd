// The built `zea ui` in real Chromium, against the sandbox: see scene.ts. The tests follow each other in one tab.

import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { REPLICAS } from "../../src/api/repair.ts";
import { BACKUPS, CLUSTERS, RESTORES, SATELLITES, SNAPSHOTS } from "../../src/cluster/kinds.ts";
import { writeYaml } from "../../src/kube/model/yaml.ts";
import { kinds } from "../../src/kube/resources.ts";
import { CLAIM_RECORD, recordOfClaim } from "../../src/protect/claim-record.ts";
import { chromiumPath, launchChromium, startUi } from "../support/browser.ts";
import { binaries, until } from "../support/control-plane.ts";
import { program, zea } from "../support/programs.ts";
import { poolHistory, pools, startScene } from "./scene.ts";
import { button, card, go, inspect, openTab, shows } from "./support.ts";

const isLong = Boolean(process.env.ZEA_TEST_LONG);
const isSkipped = !chromiumPath && process.env.ZEA_TEST_ROOT !== "required";
if (isSkipped) process.stderr.write("Skipped the console's pages: they need `apt-get install chromium`\n");

describe.skipIf(isSkipped)("the console", () => {
  const faults = [];
  const running = [];
  let scene, browser, ui, page;

  async function start(...args) {
    const started = await startUi(program("zea"), ["--no-open", ...args], {
      env: { KUBECONFIG: scene.plane.kubeconfig },
    });
    running.push(started);
    return started;
  }

  beforeAll(async () => {
    [scene, browser] = await Promise.all([startScene(binaries, dirname(program("zea"))), launchChromium()]);
    ui = await start("--interval=1s", `--linstor-url=${scene.linstor.url}`);
    page = await openTab(browser, ui, faults);
  });
  afterEach(async () => {
    if (!page.isClosed()) await page.keyboard.press("Escape");
    expect(faults.splice(0)).toEqual([]);
  });
  afterAll(async () => {
    await browser?.close();
    await Promise.all(running.map((one) => one.stop()));
    await scene?.stop();
  });

  const main = () => page.getByRole("main");
  const dialog = () => page.getByRole("dialog");
  const claims = () => page.locator("tbody td:first-child a").allInnerTexts();
  const claim = (namespace, name) => scene.client.get(kinds.PersistentVolumeClaim, { namespace, name });
  const cluster = () => scene.client.get(CLUSTERS, { name: "linstorcluster" });
  const command = async (...args) =>
    JSON.parse((await zea([...args, `--kubeconfig=${scene.plane.kubeconfig}`, "-o", "json"])).stdout);
  const disksOf = async (namespace, name) =>
    Object.entries(scene.linstor.volumes.describe(await scene.resourceOf(namespace, name)))
      .flatMap(([node, state]) => (state === "UpToDate" ? node : []))
      .sort();

  async function dryRun(verb, fields = {}) {
    await button(main(), verb).click();
    for (const [label, value] of Object.entries(fields)) {
      const field = dialog().getByLabel(new RegExp(`^${label}`));
      await (/^(From|To)$/.test(label) ? field.selectOption(value) : field.fill(value));
    }
    if (Object.keys(fields).length > 0) await button(dialog(), "Show dry run").click();
  }

  async function carryOut(verb, ending = /Done/) {
    await button(dialog(), verb).click();
    await shows(dialog(), ending);
    await button(dialog(), "Close").click();
  }

  test("the overview of a healthy cluster says so, and the key leaves the address", async () => {
    await shows(main(), /Healthy.*4\s+of 4 up.*5 Healthy.*Nothing needs you/s);
    expect(page.url()).toBe(`${ui.origin}/#/`);
    await shows(page.getByRole("banner"), /Live/);
    await inspect(page, "overview");
  });

  test("the map has zones, pools, disks, replicas and pods, and a picked node shows what its loss would do", async () => {
    await page.getByRole("navigation").getByRole("link", { name: "Map" }).click();
    const node = page.getByRole("article", { name: "node-1" });
    await shows(node, /Ready.*fast.*lvm-thin.*ata-SIMULATED_fast.*shop\/data-orders-0.*pod\s+orders-0/s);
    await shows(page.locator(".zone").first(), /Zone eu-a.*node-1.*node-4/s);
    await node.getByRole("link", { name: /data-orders-0/ }).hover();
    await expect.poll(() => page.locator(".traced").count()).toBe(3);
    await inspect(page, "map");

    await node.getByRole("heading").getByRole("link").click();
    const { summary, pods } = await command("why", "node", "node-1", "--if-down");
    expect(summary).toBe("No volume would stop. 1 pod would fail over.");
    expect(pods).toMatchObject([{ name: "shop/orders-0", effect: "moves" }]);
    await shows(card(page, "Node node-1"), new RegExp(`${summary}.*shop/orders-0\\s+moves.*keeps 1 good replica`, "s"));
    await inspect(page, "node");
  });

  test("volumes are searched, filtered and sorted by keyboard, and the address gives the same view in a new tab", async () => {
    await go(page, "#/volumes");
    await expect.poll(claims).toHaveLength(5);
    await inspect(page, "volumes");
    await page.keyboard.press("/");
    await page.keyboard.type("SHOP sea");
    await expect.poll(claims).toEqual(["shop/data-search-0"]);
    await page.keyboard.type("x");
    await page.getByRole("link", { name: "Clear the search" }).press("Enter");
    await page.getByLabel("Namespace").selectOption("billing");
    await button(page, "Size").press("Enter");
    const bySize = ["billing/data-queue-0", "billing/data-ledger-0"];
    await expect.poll(claims).toEqual(bySize);

    const other = await page.context().newPage();
    await other.goto(page.url());
    await expect.poll(() => other.locator("tbody td:first-child a").allInnerTexts()).toEqual(bySize);
    await other.close();
  });

  test("a volume's page draws the chain of `zea why`, and shows an event's markup as text", async () => {
    const message = '<img src=x onerror="alert(1)"> `<b>bold</b>`';
    const { uid } = (await claim("shop", "data-orders-0")).metadata;
    const involvedObject = { kind: "PersistentVolumeClaim", namespace: "shop", name: "data-orders-0", uid };
    const event = { involvedObject, message, reason: "Noted", type: "Warning", lastTimestamp: new Date() };
    await scene.apply({ apiVersion: "v1", kind: "Event", metadata: { namespace: "shop", name: "markup" }, ...event });
    await go(page, "#/volumes/shop/data-orders-0");
    await shows(card(page, "Events"), '<img src=x onerror="alert(1)"> <b>bold</b>');
    expect(await main().locator("img").count()).toBe(0);

    const { chain } = await command("why", "pvc", "data-orders-0", "-n", "shop");
    expect(chain.map(({ kind }) => kind)).toEqual(
      expect.arrayContaining(["pod", "claim", "volume", "replica", "pool"]),
    );
    expect(await page.locator(".link > :nth-child(2), .link > :nth-child(3)").allInnerTexts()).toEqual(
      chain.flatMap(({ name, state }) => [name, state]),
    );
    await button(card(page, "From pod to disk"), "Copy the command").click();
    expect(await page.evaluate(() => navigator.clipboard.readText())).toMatch(/^zea why pvc data-orders-0 -n shop --/);
    await inspect(page, "volume");

    await go(page, "#/volumes/shop/data-order-0");
    await shows(main(), /cannot be shown.*data-orders-0/s);
  });

  test("capacity has the plot, the forecast and the CSV of `zea capacity`", async () => {
    await go(page, "#/");
    await expect
      .poll(() => scene.apply(poolHistory(scene.namespace)).then(() => card(page, "Fullest pools").innerText()))
      .toMatch(/node-1\/fast\s+120Gi\s+70%\s+Full in 1[012] days/);
    await shows(card(page, "Trouble"), /pool node-1\/fast\s+PoolFillsSoon.*is full in 1[012] days/s);
    expect((await command("status")).problems).toMatchObject([{ name: "node-1/fast", reason: "PoolFillsSoon" }]);
    await page.getByRole("link", { name: /^Full in/ }).click();
    await shows(card(page, "Pool node-1/fast"), /Full in 1[012] days, at [23](\.\d)?Gi a day.*Used.*Forecast/s);
    await shows(main(), /If the largest node is lost\s+The other nodes/);
    await shows(page.getByRole("table", { name: "Pools" }), /node-1\/fast\s+70%\s+120Gi\s+85Gi\s+140Gi\s+1.17×/);
    await inspect(page, "capacity");

    await page.getByRole("link", { name: "Namespaces" }).click();
    await shows(page.getByRole("table", { name: "Namespaces" }), /shop\s+2\s+50%\s+60Gi\s+30Gi\s+60Gi/);
    async function downloadsAs(...flags) {
      const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download CSV").click()]);
      const { stdout } = await zea(["capacity", ...flags, "-o", "csv", `--kubeconfig=${scene.plane.kubeconfig}`]);
      expect(readFileSync(await download.path(), "utf8")).toBe(stdout);
    }
    await downloadsAs("--by=namespace");
    await page.getByRole("link", { name: "shop", exact: true }).click();
    await shows(main(), /Volumes of shop/);
    await downloadsAs("-n", "shop");

    await scene.client.delete(kinds.ConfigMap, poolHistory(scene.namespace).metadata);
    await go(page, "#/");
    await shows(card(page, "Trouble"), "Nothing needs you");
  });

  test("a snapshot is taken and restored into a new claim", async () => {
    const snapshot = { namespace: "shop", name: "before" };
    await go(page, "#/volumes/shop/data-search-0");
    await dryRun("Snapshot", { Name: "before" });
    await shows(dialog(), /Possible.*zea volumes snapshot shop\/data-search-0 --name=before/s);
    expect(await scene.client.get(SNAPSHOTS, snapshot)).toBeUndefined();
    await button(dialog(), "Snapshot").click();
    // The sandbox has no snapshot controller for replicated volumes.
    const status = { readyToUse: true, restoreSize: "20Gi" };
    await until(() => scene.client.patch(SNAPSHOTS, snapshot, "merge", { status }, { subresource: "status" }));
    await shows(dialog(), /Done.*Snapshot before is ready/s);
    await button(dialog(), "Close").click();
    await shows(card(page, "Snapshots and backups"), /before\s+Ready/);

    await dryRun("Restore", { "New claim": "data-orders-0" });
    await shows(dialog(), /Refused.*data-orders-0/s);
    await dialog().getByLabel("New claim").fill("copy");
    await page.keyboard.press("Enter");
    await shows(dialog(), /Possible.*zea volumes restore shop\/data-search-0 --snapshot=before --to=copy/s);
    await carryOut("Restore");
    expect((await claim("shop", "copy")).spec.dataSource).toMatchObject({ kind: "VolumeSnapshot", name: "before" });
  });

  test("protection lists the schedules, and the claims without a recent backup first", async () => {
    const apiVersion = BACKUPS.apiVersion;
    const schedule = { apiVersion, kind: "VolumeSchedule", metadata: { namespace: "shop", name: "nightly" } };
    await scene.apply({ ...schedule, spec: { schedule: "0 2 * * *", keep: { last: 7 } } });
    for (const [name, hours] of Object.entries({ ledger: 1, queue: 100 })) {
      const annotations = { [CLAIM_RECORD]: JSON.stringify(recordOfClaim(await claim("billing", `data-${name}-0`))) };
      const metadata = { namespace: "billing", name, annotations };
      await scene.apply({ apiVersion, kind: BACKUPS.kind, metadata, spec: { targetName: "s3", snapshotName: name } });
      const status = {
        phase: "Complete",
        claimName: `data-${name}-0`,
        snapshotTime: new Date(Date.now() - hours * 3_600_000),
      };
      await scene.client.patch(BACKUPS, metadata, "merge", { status }, { subresource: "status" });
    }
    await go(page, "#/protection");
    await shows(card(page, "Schedules"), /shop\/nightly\s+New\s+0 2 \* \* \* UTC/);
    await shows(card(page, "Claims"), /orders-0\s+No copy.*queue-0\s+Old backup.*ledger-0\s+Backed up/s);
    await shows(main(), "No backup in the last 48 hours: 4 of 5 claims");
    expect(await claims()).toEqual((await command("schedules", "--claims")).claims.map(({ claim }) => claim));
    await inspect(page, "protection");
    await scene.plane.kubectl(["delete", "volumeschedule/nightly", "pvc/copy", "--ignore-not-found", "-n", "shop"]);
  });

  test("a backup is restored into a new claim, and the dialog follows the restore", async () => {
    const target = { namespace: "billing", name: "thawed" };
    onTestFinished(() => scene.client.delete(kinds.PersistentVolumeClaim, target));
    await go(page, "#/volumes/billing/data-ledger-0");
    await shows(card(page, "Snapshots and backups"), /ledger\s+Ready/);
    await dryRun("Restore", { From: "backup=ledger", "New claim": "thawed" });
    await shows(dialog(), /Possible.*from VolumeBackup ledger.*billing\/data-ledger-0 --backup=ledger --to=thawed/s);
    expect(await claim("billing", "thawed")).toBeUndefined();

    await button(dialog(), "Restore").click();
    const { spec } = await until(() => claim("billing", "thawed"));
    expect(spec).toMatchObject({ storageClassName: "replicated", resources: { requests: { storage: "30Gi" } } });
    const [order] = await scene.client.list(RESTORES, { namespace: "billing" });
    expect(order.spec).toMatchObject({ backupName: "ledger", into: { claimName: "thawed" } });
    // The sandbox runs no mover, so the test reports for it.
    const report = (status) =>
      scene.client.patch(RESTORES, order.metadata, "merge", { status }, { subresource: "status" });
    await report({ phase: "Running", doneBytes: 2 ** 30, totalBytes: 2 ** 32 });
    await shows(dialog(), /Under way.*filling thawed: 25% of 4Gi/s);
    await report({ phase: "Complete" });
    await shows(dialog(), /Done.*Restored 1 claim/s);
    await button(dialog(), "Close").click();
  });

  test("a user with only `view` sees that namespace truly, nothing of the others, and every action locked", async () => {
    await scene.plane.kubectl(["create", "rolebinding", "ann", "--clusterrole=view", "--user=ann", "-n", "shop"]);
    const own = await start("--as=ann", "-n", "shop", "--interval=1s");
    const tab = await openTab(browser, own, faults);
    const content = tab.getByRole("main");
    await shows(content, /2 Healthy.*Nothing needs you/s);
    await inspect(tab, "team-overview");
    await go(tab, "#/volumes/shop/data-orders-0");
    await shows(card(tab, "Replicas"), /node-1.*UpToDate.*node-2.*UpToDate/s);
    await shows(card(tab, "Space"), /Requested\s+40Gi/);
    await shows(content, "You lack permission to create volumesnapshots, patch persistentvolumeclaims");
    for (const verb of ["Snapshot", "Grow", "Scale", "Move"])
      expect(await button(tab, `Not allowed: ${verb}`).isDisabled()).toBe(true);
    await inspect(tab, "team-volume");
    await go(tab, "#/capacity");
    await shows(tab.getByRole("table", { name: "Volumes" }), /shop\/data-orders-0\s+55%\s+40Gi\s+22Gi\s+44Gi/);
    await inspect(tab, "team-capacity");
    await go(tab, "#/map");
    await shows(content, "This page is about the whole cluster");
    await tab.close();

    const ask = async (path, more) =>
      (await fetch(`${own.origin}/api/${path}`, { headers: { authorization: `Bearer ${own.key}` }, ...more })).text();
    for (const view of ["overview", "volumes", "capacity", "protection"])
      expect(await ask(view)).not.toMatch(/billing|monitoring/);
    expect(await ask("capacity")).toContain("data-orders-0");
    const body = JSON.stringify({ action: "grow", namespace: "shop", claim: "data-orders-0", size: "1Ti" });
    expect(await ask("dry-run", { method: "POST", body })).toMatch(/"accepted":false.*forbidden/);
    await own.stop();
  });

  test("while the replicas are slow to come, the overview has the nodes and pools, and calls nothing healthy", async () => {
    const lift = scene.linstor.inject({ path: "/v1/view/resources", effect: "hang" });
    onTestFinished(lift);
    const own = await start("--interval=1s", "--request-timeout=1h", `--linstor-url=${scene.linstor.url}`);
    const tab = await openTab(browser, own, faults);
    await shows(tab.getByRole("main"), /Reading the volumes.*4\s+of 4 up.*None so far.*node-1\/fast\s+120Gi\s+70%/s);
    await inspect(tab, "first-overview");
    lift();
    await shows(tab.getByRole("main"), /5 Healthy/);
    await tab.close();
    await own.stop();
  });

  test("a plan shows what is formatted and what restarts, names a mistake, and applies nothing", async () => {
    await go(page, "#/plan");
    const plan = async (text) => {
      await page.getByRole("textbox").fill(text);
      await button(page, "Show plan").click();
    };
    await plan(writeYaml({ ...pools, spec: { storagePool: [] } }));
    await shows(main(), /There are errors.*Line \d+, column \d+: error: .*did you mean "storagePools"/s);
    await plan("# only a comment");
    await shows(main(), "there is no object in the manifest");

    for (const name of ["node-1", "node-2", "node-3", "node-4"])
      scene.linstor.machine(name).disks.addDevice({ path: "/dev/vdz", sizeKib: 2 ** 20 });
    const storagePools = [{ name: "slow", lvmPool: {}, source: { hostDevices: ["/dev/vdz"] } }];
    const podTemplate = { metadata: { labels: { changed: "yes" } } };
    await plan(writeYaml({ ...pools, metadata: { name: "more" }, spec: { storagePools, podTemplate } }));
    await shows(main(), /4 satellites to restart, 4 devices to format/);
    await shows(
      card(page, "Devices formatted"),
      "/dev/vdz on node-1, node-2, node-3, node-4 for pool slow (blank now)",
    );
    await shows(card(page, "Restarts"), /wave 1/);
    await inspect(page, "plan");
    expect(await scene.plane.kubectl(["get", "linstorsatelliteconfigurations", "-o", "name"])).not.toContain("more");
  });

  test("growing refuses a smaller size, and changes the claim only after its dry run", async () => {
    const requested = async () => (await claim("billing", "data-queue-0")).spec.resources.requests.storage;
    await go(page, "#/volumes/billing/data-queue-0");
    await dryRun("Grow", { "New size": "5Gi" });
    await shows(dialog(), "a volume can only grow");
    await dialog().getByLabel("New size").fill("12Gi");
    expect(await button(dialog(), "Grow").isDisabled()).toBe(true);
    await page.keyboard.press("Enter");
    await shows(dialog(), /would accept.*kubectl patch persistentvolumeclaim data-queue-0 -n billing .*"12Gi"/s);
    expect(await requested()).toBe("10Gi");
    await carryOut("Grow");
    expect(await requested()).toBe("12Gi");
  });

  test("scaling and moving run the commands, and dropping a replica takes the claim's name", async () => {
    await dryRun("Scale", { Replicas: "9" });
    await shows(dialog(), /Refused.*error: /s);
    expect(await button(dialog(), "Scale").isDisabled()).toBe(true);
    await page.keyboard.press("Escape");

    await dryRun("Move", { From: "node-1", To: "node-3" });
    await shows(
      dialog(),
      /leaves node-1 for node-3.*zea volumes move billing\/data-queue-0 --from=node-1 --to=node-3/s,
    );
    await carryOut("Move", /Done.*has 2 replicas, on/s);
    expect(await disksOf("billing", "data-queue-0")).toEqual(["node-3", "node-4"]);

    await dryRun("Scale", { Replicas: "1" });
    await shows(dialog(), /the volume is lost if its disk or node is.*--replicas=1/s);
    await dialog().getByLabel("To go on, type").fill("data-queue");
    expect(await button(dialog(), "Scale").isDisabled()).toBe(true);
    await inspect(page, "action");
    const asked = { action: "scale", namespace: "billing", claim: "data-queue-0", replicas: "1" };
    const headers = { authorization: `Bearer ${ui.key}` };
    const unconfirmed = await fetch(`${ui.origin}/api/jobs`, { method: "POST", headers, body: JSON.stringify(asked) });
    const { id } = await unconfirmed.json();
    const job = async () =>
      (await (await fetch(`${ui.origin}/api/pulse`, { headers })).json()).jobs.find((one) => one.id === id);
    await expect.poll(async () => (await job()).state).toBe("failed");
    expect((await job()).lines).toContainEqual(expect.stringContaining("1 would drop 1 replica. Nothing was changed."));
    expect((await claim("billing", "data-queue-0")).metadata.annotations).not.toHaveProperty([REPLICAS]);
    await dialog().getByLabel("To go on, type").fill("data-queue-0");
    await carryOut("Scale", /Done.*has 1 replica, on/s);
    expect(await disksOf("billing", "data-queue-0")).toHaveLength(1);

    await dryRun("Scale", { Replicas: "2" });
    await shows(dialog(), /Possible.*--replicas=2 --only-add/s);
    await carryOut("Scale", /Done.*has 2 replicas, on/s);
  });

  test("rollouts are paused and resumed", async () => {
    await go(page, "#/");
    await dryRun("Pause rollouts");
    await shows(
      dialog(),
      `kubectl patch linstorcluster linstorcluster --type=merge -p '{"spec":{"rollout":{"paused":true}}}'`,
    );
    expect((await cluster()).spec.rollout).toBeUndefined();
    await carryOut("Pause rollouts");
    expect((await cluster()).spec.rollout.paused).toBe(true);
    await dryRun("Resume rollouts");
    await carryOut("Resume rollouts");
    expect((await cluster()).spec.rollout.paused).toBe(false);
  });

  test("a fail-over is watched from start to end", async () => {
    await page.evaluate(() => Object.assign(window, { unbroken: true }));
    await go(page, "#/volumes/shop/data-orders-0");
    await shows(page.locator(".link").first(), /orders-0\s+Running, on node-1/);
    scene.linstor.volumes.holdResyncs();
    await scene.setPower("node-1", false);
    await shows(page.locator(".link").first(), /orders-0\s+Running, on node-[234]/);
    await shows(card(page, "Recent changes"), /Now in use on node-[234]/);
    await shows(main(), /Degraded/);
    await inspect(page, "trouble-volume");
  });

  test.runIf(isLong)("so is the repair that follows, and neither takes a reload", async () => {
    await go(page, "#/");
    await shows(card(page, "Trouble"), /node node-1.*Next:.*zea why node node-1/s);
    await scene.repairAfter("1s");
    await shows(card(page, "Under way"), /Repair.*being copied to.*46%/s);
    await inspect(page, "trouble-overview");
    await go(page, "#/map/node-2");
    await shows(card(page, "Node node-2"), /would stop/);
    await inspect(page, "trouble-node");
    await go(page, "#/volumes");
    await shows(main(), /Degraded.*Inconsistent/s);
    await inspect(page, "trouble-volumes");
    await go(page, "#/capacity");
    await shows(page.getByRole("table", { name: "Pools" }), /node-1\/fast\s+\?/);
    await inspect(page, "trouble-capacity");

    await go(page, "#/");
    scene.linstor.volumes.finishResyncs();
    await shows(main(), /5 Healthy/);
    await scene.repairAfter("10m");
    await scene.setPower("node-1", true);
    await shows(card(page, "Trouble"), "Nothing needs you");
    await shows(card(page, "Recent changes"), /Ready, was \w+\s+node node-1/);
    expect(await page.evaluate(() => window.unbroken)).toBe(true);
  });

  test.runIf(isLong)("evacuating takes the node's name, and the node leaves", async () => {
    await go(page, "#/map/node-1");
    await dryRun("Evacuate");
    await shows(dialog(), /leaves LINSTOR.*zea node evacuate node-1/s);
    expect(await button(dialog(), "Evacuate").isDisabled()).toBe(true);
    await dialog().getByLabel("To go on, type").fill("node-1");
    await carryOut("Evacuate", /Done.*node-1 is removed/s);
    expect(await scene.client.get(SATELLITES, { name: "node-1" })).toBeUndefined();
    await expect.poll(() => page.getByRole("article").count()).toBe(3);
  });

  test("every page together asks no more of LINSTOR than one `zea status`", async () => {
    await page.close();
    await ui.stop();
    await scene.operator.stop();
    // On a slow machine, either asks again for the pools, to find the satellite that is late.
    const requestsOf = async (work) => {
      scene.linstor.requests.length = 0;
      await work();
      return scene.linstor.requests.flatMap(({ path }) => (/storage-pools|^\/v1\/nodes/.test(path) ? [] : path)).sort();
    };
    const ofStatus = await requestsOf(() => command("status"));
    const ofPages = await requestsOf(async () => {
      page = await openTab(browser, await start("--interval=1h"), faults);
      const pages = {
        "#/map/node-2": /If it went down/,
        "#/volumes/shop/data-orders-0": /Events/,
        "#/volumes": /5 in all/,
        "#/capacity": /The other nodes|No other node/,
        "#/": /Trouble/,
      };
      for (const [hash, text] of Object.entries(pages)) await go(page, hash).then(() => shows(main(), text));
    });
    expect(ofPages).toContain("/v1/view/resources");
    expect(ofPages).toEqual(ofStatus);
    await page.close();
  });

  test.runIf(isLong)("the page says when LINSTOR, the cluster or `zea ui` is gone, and recovers", async () => {
    ui = await start("--interval=1s", `--linstor-url=${scene.linstor.url}`);
    page = await openTab(browser, ui, faults);
    await shows(main(), /5 Healthy/);
    const lift = scene.linstor.inject({ path: /./, effect: "error" });
    await shows(main(), /5 Unknown.*Could not see/s);
    lift();
    await shows(main(), /5 Healthy/);

    const alert = page.getByRole("alert");
    await page.context().setOffline(true);
    await shows(alert, /Cut off from zea ui.*What you see is from/s);
    await shows(main(), /Storage, when last seen.*None when last seen/s);
    expect(await button(page, "Pause rollouts").isDisabled()).toBe(true);
    await inspect(page, "cut-off");
    await page.context().setOffline(false);
    await shows(page.getByRole("banner"), /Live/);

    await ui.stop();
    await shows(alert, /Cut off/);
    ui = await start("--interval=1s", `--port=${new URL(ui.origin).port}`);
    await shows(alert, /no valid key/);
    await page.goto(ui.link);
    await shows(page.getByRole("banner"), /Live/);

    await scene.stop();
    await shows(alert, /cluster.*What you see is from/s);
    await shows(page.getByRole("banner"), /Stale/);
  });
});
