import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { expect, test } from "vitest";

const ROOT = join(import.meta.dirname, "..");
const pages = readdirSync(join(ROOT, "docs"), { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".md"))
  .map((name) => join("docs", name));

const proseOf = (page) => readFileSync(join(ROOT, page), "utf8").replace(/^ *```.*?^ *```/gms, "");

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

test("every link in the manual leads to a file of the project, and to a heading in it", () => {
  const broken = ["README.md", ...pages]
    .flatMap(linksOf)
    .filter(
      ({ file, anchor }) =>
        file.startsWith("..") || !existsSync(join(ROOT, file)) || (anchor && !anchorsOf(file).includes(anchor)),
    );
  expect(broken.map(({ where }) => where)).toEqual([]);
});

test("the README links every page", () => {
  const linked = linksOf("README.md").map(({ file }) => file);
  expect(pages.filter((page) => !linked.includes(page))).toEqual([]);
});
