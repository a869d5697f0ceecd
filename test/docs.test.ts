import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { expect, test } from "vitest";
import { runbook } from "../scripts/install/runbook.ts";

const ROOT = join(import.meta.dirname, "..");
const pages = readdirSync(join(ROOT, "docs"), { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".md"))
  .map((name) => join("docs", name));

const topPages = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].filter((name) => existsSync(join(ROOT, name)));

const read = (file) => readFileSync(join(ROOT, file), "utf8");
const proseOf = (page) => read(page).replace(/^ *```.*?^ *```/gms, "");

/** As GitHub makes them from headings. */
const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

function linksOf(page) {
  const links = [...proseOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)];
  return links.map(([text, path, anchor]) => {
    const file = path ? relative(ROOT, resolve(ROOT, dirname(page), path)) : page;
    return { where: `${page}: ${text}`, file, anchor };
  });
}

const isBroken = ({ file, anchor }) =>
  file.startsWith("..") || !existsSync(join(ROOT, file)) || (anchor && !anchorsOf(file).includes(anchor));

test("every link in the manual leads to a file of the project, and to a heading in it", () => {
  const broken = [...topPages, ...pages].flatMap(linksOf).filter(isBroken);
  expect(broken.map(({ where }) => where)).toEqual([]);
});

test("the runbook is what `npm run generate` makes of src/reasons", () => {
  expect(read("docs/runbook.md")).toBe(runbook(ROOT));
});

test("every page that the code, the chart or an example names exists", () => {
  const named = ["src", "charts", "deploy", "examples", "scripts", "bench", "test/real"]
    .flatMap((folder) => readdirSync(join(ROOT, folder), { recursive: true, withFileTypes: true }))
    .filter((entry) => entry.isFile())
    .map((entry) => relative(ROOT, join(entry.parentPath, entry.name)))
    .flatMap((source) =>
      [...read(source).matchAll(/(?<![\w/])(docs\/[\w/-]+\.md)(?:#([\w-]+))?/g)].map(([text, file, anchor]) => ({
        where: `${source}: ${text}`,
        file,
        anchor,
      })),
    );
  expect(named.length).toBeGreaterThan(0);
  expect(named.filter(isBroken).map(({ where }) => where)).toEqual([]);
});

test("the index links every page", () => {
  const index = "docs/README.md";
  const linked = [index, ...linksOf(index).map(({ file }) => file)];
  expect(pages.filter((page) => !linked.includes(page))).toEqual([]);
});
