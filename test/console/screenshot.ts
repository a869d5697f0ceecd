import { join } from "node:path";
import { findKubernetes } from "../../src/sandbox/binaries/find.ts";
import { officialOrigins } from "../../src/sandbox/binaries/releases.ts";
import { launchChromium, startUi } from "../support/browser.ts";
import { startScene } from "./scene.ts";

/** Writes the README's picture: the map of the tests' scene, with one volume pointed at. */
export async function takeScreenshot(root: string) {
  const binaries = await findKubernetes({ env: process.env, origins: officialOrigins, report: console.error });
  const scene = await startScene(binaries, join(root, "dist"));
  let ui, browser;
  try {
    const env = { KUBECONFIG: scene.plane.kubeconfig };
    ui = await startUi(join(root, "dist/zea.js"), ["--no-open"], { env });
    browser = await launchChromium();
    const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
    await page.goto(ui.link);
    await page.goto(`${ui.origin}/#/map`);
    await page
      .getByRole("article", { name: "node-1" })
      .getByRole("link", { name: /orders/ })
      .hover();
    await page.screenshot({ path: join(root, "docs/console.png") });
  } finally {
    await browser?.close();
    await ui?.stop();
    await scene.stop();
  }
}
