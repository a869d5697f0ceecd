// The built `zea ui` in real Chromium, on a cluster without LINSTOR. The controller, the nodes' processes and their loop
// devices are real. No kubelet runs.
import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { homeOf } from "../../src/api/local-names.ts";
import { detachLoopsUnder, reapOnDeath } from "../../src/sandbox/reaper.ts";
import { NAMESPACE, useLocal } from "../local/support.ts";
import { launchChromium, startUi } from "../support/browser.ts";
import { program } from "../support/programs.ts";
import { describeRoot, needs } from "../support/root.ts";
import { button, card, go, inspect, openTab, shows } from "./support.ts";

describeRoot(
  "the console with only local volumes",
  { ...needs.mounts, ...needs.browser },
  () => {
    const local = useLocal();
    const faults = [];
    const content = randomBytes(2 ** 20);
    let browser, ui, page, spare;
    const main = () => page.getByRole("main");
    const dialog = () => page.getByRole("dialog");
    const fileOf = (pv) => join(local.directoryOf(homeOf(pv)), `${pv.spec.csi.volumeHandle}.img`);

    async function expectOn(node) {
      const pv = await local.untilBound("data");
      expect(homeOf(pv)).toBe(node);
      expect(readFileSync(fileOf(pv)).subarray(0, content.length).equals(content)).toBe(true);
    }

    beforeAll(async () => {
      spare = reapOnDeath({ loopsUnder: local.folder });
      await local.storageClass("local");
      [browser] = await Promise.all([
        launchChromium(),
        local.addNode("a"),
        local.addNode("b"),
        local.startController(),
      ]);
      ui = await startUi(program("zea"), ["--no-open", "--interval=1s", `--zea-namespace=${NAMESPACE}`], {
        env: { KUBECONFIG: local.kubeconfig },
      });
      page = await openTab(browser, ui, faults);
    });
    afterEach(() => expect(faults.splice(0)).toEqual([]));
    afterAll(async () => {
      await Promise.all([browser?.close(), ui?.stop()]);
      await detachLoopsUnder(local.folder);
      spare();
    });

    test("a cluster without volumes says so, and its first one appears by itself", async () => {
      await shows(main(), /Healthy.*2\s+of 2 up.*Nothing needs you/s);
      await go(page, "#/volumes");
      await shows(main(), "No volumes yet");
      await inspect(page, "local-empty");
      await local.claim("data", { node: "a", size: "16Mi", volumeMode: "Block" });
      writeFileSync(fileOf(await local.untilBound("data")), content, { flag: "r+" });
      await shows(main(), /default\/data\s+Healthy\s+16Mi/);
    });

    test("a local volume is moved, with its data", async () => {
      await page.getByRole("link", { name: "default/data" }).click();
      await button(main(), "Move").click();
      expect(await dialog().getByRole("option").allInnerTexts()).toEqual(["The emptiest pool", "b"]);
      await dialog().getByLabel("To").selectOption("b");
      await button(dialog(), "Show dry run").click();
      await shows(dialog(), /Possible.*moves from a to b.*zea volumes move default\/data --to=b/s);
      await expectOn("a");
      await button(dialog(), "Move").click();
      await shows(dialog(), /Done.*moved from a to b/s);
      await button(dialog(), "Close").click();
      await expectOn("b");
      await shows(card(page, "Replicas"), /^Replicas\s+b\b/);
      await inspect(page, "local-volume");
    });

    test("evacuating a node moves its local volumes", async () => {
      await go(page, "#/map/b");
      await shows(card(page, "Node b"), /default\/data.*b has the only good copy of 1 volume/s);
      await inspect(page, "local-node");
      await button(main(), "Evacuate").click();
      await shows(dialog(), /Possible.*moves from b to a.*zea node evacuate b --move-local/s);
      await dialog().getByLabel("To go on, type").fill("b");
      await button(dialog(), "Evacuate").click();
      await shows(dialog(), /Done/);
      await expectOn("a");
    });
  },
  ["ZEA_TEST_LONG"],
);
