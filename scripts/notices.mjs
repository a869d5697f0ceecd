// What the bundles contain of other people's work: their licences, and a CycloneDX bill of materials.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export const NOTICES = "THIRD-PARTY-NOTICES.txt";
export const SBOM = "sbom.cdx.json";

const manifestIn = (folder) => JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));

const inlinedIn = (input) => input?.imports.filter(({ kind }) => kind === "url-token").map(({ path }) => path) ?? [];

function componentOf({ name, version, license }, type) {
  const purl = `pkg:npm/${name.replace("@", "%40")}@${version}`;
  return { type, name, version, purl, ...(typeof license === "string" && { licenses: [{ expression: license }] }) };
}

/** The two files, by name. `metafile` is esbuild's, so a package counts only if some of it is in a bundle. */
export function noticeFiles(root, metafile) {
  const folders = Object.values(metafile.outputs)
    .flatMap(({ inputs }) => Object.entries(inputs).filter(([, { bytesInOutput }]) => bytesInOutput > 0))
    // A font is inlined into its style sheet, and so is no input of its own.
    .flatMap(([path]) => [path, ...inlinedIn(metafile.inputs[path])])
    .flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []);
  const packages = new Map();
  for (const folder of [...new Set(folders)].sort().map((path) => join(root, path))) {
    const manifest = manifestIn(folder);
    const texts = readdirSync(folder)
      .filter((file) => /^(licen[sc]e|copying|notice|copyrightnotice)/i.test(file))
      .map((file) => readFileSync(join(folder, file), "utf8").trim());
    packages.set(`${manifest.name} ${manifest.version}`, { manifest, texts });
  }

  const sections = [...packages].map(([title, { manifest, texts }]) =>
    [`==== ${title} (${manifest.license ?? "see below"})`, ...texts].join("\n\n"),
  );
  const sbom = {
    bomFormat: "CycloneDX",
    specVersion: "1.5",
    version: 1,
    metadata: { component: componentOf(manifestIn(root), "application") },
    components: [...packages.values()].map(({ manifest }) => componentOf(manifest, "library")),
  };
  return {
    [NOTICES]: `${["Zea's programs include these packages.", ...sections].join("\n\n")}\n`,
    [SBOM]: `${JSON.stringify(sbom, null, 2)}\n`,
  };
}
