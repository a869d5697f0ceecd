// Runs in the image: adds Node.js and the Debian packages to the bundles' notices and bill of materials.
// Usage: image-notices.mjs BUNDLES OUTPUT
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { NOTICES, SBOM } from "./notices.mjs";

const [bundles, output] = process.argv.slice(2);
const format = ["Package", "Version", "Architecture", "source:Package", "source:Version"].map(
  (field) => `\${${field}}`,
);
const rows = execFileSync("dpkg-query", ["--show", `--showformat=${format.join("\t")}\n`], { encoding: "utf8" });
const [release] = readFileSync("/etc/debian_version", "utf8").split(".");

const packages = rows
  .trim()
  .split("\n")
  .map((row) => {
    const [name, version, arch, source, sourceVersion] = row.split("\t");
    const file = `/usr/share/doc/${name}/copyright`;
    // Only a machine-readable copyright file names its licences. For the others, the file itself is the answer.
    const named = existsSync(file) ? [...readFileSync(file, "utf8").matchAll(/^License: *(\S.*?)\s*$/gm)] : [];
    const licenses = [...new Set(named.map(([, license]) => license))];
    const vendor = name === "drbd-utils" ? "LINBIT" : "Debian";
    const purl = `pkg:deb/${vendor.toLowerCase()}/${encodeURIComponent(name)}@${encodeURIComponent(version)}?arch=${arch}&distro=debian-${release}`;
    return { name, version, purl, licenses, file, origin: `${vendor} source package ${source} ${sourceVersion}` };
  });
const { node } = process.versions;
packages.push({
  name: "node",
  version: node,
  purl: `pkg:generic/node@${node}`,
  licenses: ["MIT"],
  file: "/usr/share/doc/node/LICENSE",
  origin: "the Node.js project",
});

const sbom = JSON.parse(readFileSync(join(bundles, SBOM), "utf8"));
for (const { name, version, purl, licenses } of packages) {
  sbom.components.push({
    type: "library",
    name,
    version,
    purl,
    licenses: licenses.map((name) => ({ license: { name } })),
  });
}
writeFileSync(join(output, SBOM), `${JSON.stringify(sbom, null, 2)}\n`);

const lines = packages.map(
  ({ name, version, licenses, file, origin }) =>
    `${name} ${version}, from ${origin}\n  ${[...licenses, `see ${file}`].join("; ")}\n`,
);
const bundled = readFileSync(join(bundles, NOTICES), "utf8");
writeFileSync(
  join(output, NOTICES),
  `The image includes these programs and libraries.\n\n${lines.join("")}\n${bundled}`,
);
