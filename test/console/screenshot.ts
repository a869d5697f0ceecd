import { join } from "node:path";
import { findKubernetes } from "../../src/sandbox/binaries/find.ts";
import { officialOrigins } from "../../src/sandbox/binaries/releases.ts";
import { launchChromium, startUi } from "../support/browser.ts";
import { startScene } from "./scene.ts";

/** Writes the README's picture: the map of the tests' scene, with a node picked. */
export async function takeScreenshot(root: string) {
  const binaries = await findKubernetes({ env: process.env, origins: officialOrigins, report: console.error });
  const scene = await startScene(binaries, join(root, "dist"));
  let ui, browser;
  try {
    const env = { KUBECONFIG: scene.plane.kubeconfig };
    ui = await startUi(join(root, "dist/zea.js"), ["--no-open"], { env });
    browser = await launchChromium();
    const page = await browser.newPage({ viewport: { width: 1500, height: 800 }, deviceScaleFactor: 1.25 });
    await page.goto(ui.link);
    await page.goto(`${ui.origin}/#/map/node-3`);
    await page.getByText("would fail over").waitFor();
    await page
      .getByRole("article", { name: "node-3" })
      .getByRole("link", { name: /ledger/ })
      .hover();
    await page.screenshot({ path: join(root, "docs/console.png") });
  } finally {
    await browser?.close();
    await ui?.stop();
    await scene.stop();
  }
}
