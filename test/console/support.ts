import { join } from "node:path";
import { AxeBuilder } from "@axe-core/playwright";
import { expect } from "vitest";

const SIZES = { wide: { width: 1440, height: 900 }, narrow: { width: 380, height: 800 } };

/** A tab with the link open. `faults` gets its errors, and each request that it makes of anyone but `zea ui`. */
export async function openTab(browser, { link, origin }, faults: string[]) {
  const context = await browser.newContext({
    viewport: SIZES.wide,
    permissions: ["clipboard-read", "clipboard-write"],
  });
  context.setDefaultTimeout(60_000);
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("console", (message) => /Content Security Policy/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(`${origin}/`) || faults.push(request.url()));
  await page.goto(link);
  return page;
}

export const card = (page, name) => page.getByRole("region", { name, exact: true });
export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const go = (page, hash) => page.evaluate((to) => location.assign(to), hash);
export const shows = (locator, pattern) => expect.poll(() => locator.innerText()).toMatch(pattern);

/**
 * Runs the accessibility checker on a light, wide page and on a dark, narrow one, and sees that nothing sticks out.
 * With ZEA_TEST_SCREENSHOTS, that folder gets a picture in each theme at each width.
 */
export async function inspect(page, name: string) {
  const folder = process.env.ZEA_TEST_SCREENSHOTS;
  const checked = ["dark narrow", "light wide"];
  for (const look of [...(folder ? ["dark wide", "light narrow"] : []), ...checked]) {
    const [colorScheme, size] = look.split(" ");
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize(SIZES[size]);
    await page.evaluate(() => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))));
    if (folder) await page.screenshot({ path: join(folder, `${name}-${colorScheme}-${size}.png`), fullPage: true });
    if (!checked.includes(look)) continue;
    const { violations } = await new AxeBuilder({ page })
      .setLegacyMode()
      .options({ resultTypes: ["violations"] })
      .analyze();
    const found = violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
    expect.soft(found, `${name}, ${look}`).toEqual([]);
    const width = await page.evaluate(() => document.documentElement.scrollWidth);
    expect.soft(width, `${name}, ${look}`).toBeLessThanOrEqual(SIZES[size].width);
  }
}
