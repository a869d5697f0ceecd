import { createHash } from "node:crypto";
import { createReadStream, existsSync, realpathSync, statSync } from "node:fs";
import { cp, mkdir, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { output, run } from "../../src/runtime/subprocess.ts";
import { systemPath } from "./needs.mjs";
import { program } from "./programs.ts";
import { restic } from "./restic.ts";

/** Laid out like the Dockerfile's, but made of this machine's programs, so that no registry is needed. */
export const ZEA_IMAGE = "localhost/zea:test";
/** The same without Zea, for workloads. It sleeps unless given a command, and so serves as the pause image too. */
export const TOOLS_IMAGE = "localhost/tools:test";

/** The machine's own disks are none of the tests' business. */
export const lvmWithoutDevices = 'devices { global_filter = ["r|.*|"] }\n';

const packages = [
  "coreutils",
  "dash",
  "findutils",
  "grep",
  "util-linux",
  "mount",
  "lvm2",
  "e2fsprogs",
  "xfsprogs",
  "btrfs-progs",
];

/** Writes both images into one archive for `ctr images import`, and gives its path. */
export async function assembleImages(folder: string, files: string[] = []): Promise<string> {
  const parts = join(folder, "image");
  await mkdir(parts);
  await Promise.all([packPrograms(parts, files), packSkeleton(parts), packZea(parts)]);
  const tools = ["skeleton.tar", "programs.tar"];
  const images = [
    { tag: TOOLS_IMAGE, layers: tools, config: { Cmd: ["sleep", "infinity"] } },
    { tag: ZEA_IMAGE, layers: [...tools, "zea.tar"], config: { Entrypoint: ["zea"], User: "65532:65532" } },
  ];
  const digests = new Map();
  for (const layer of images[1].layers) {
    const hash = createHash("sha256");
    await pipeline(createReadStream(join(parts, layer)), hash);
    digests.set(layer, `sha256:${hash.digest("hex")}`);
  }
  const manifest = images.map(({ tag, layers }, index) => ({
    Config: `${index}.json`,
    RepoTags: [tag],
    Layers: layers,
  }));
  await writeFile(join(parts, "manifest.json"), JSON.stringify(manifest));
  for (const [index, { layers, config }] of images.entries()) {
    const description = {
      architecture: "amd64",
      os: "linux",
      config: { Env: [`PATH=${systemPath}`], ...config },
      rootfs: { type: "layers", diff_ids: layers.map((layer) => digests.get(layer)) },
    };
    await writeFile(join(parts, `${index}.json`), JSON.stringify(description));
  }
  const archive = join(folder, "images.tar");
  await output("tar", ["-cf", archive, "manifest.json", "0.json", "1.json", ...digests.keys()], { cwd: parts });
  return archive;
}

async function packPrograms(parts: string, more: string[]) {
  const listed = (await output("dpkg-query", ["--listfiles", ...packages])).split("\n");
  const isProgram = (path: string) => /^(\/usr)?\/s?bin\/./.test(path) && existsSync(path) && statSync(path).isFile();
  const programs = [process.execPath, ...listed.filter(isProgram), ...more];
  // ldd fails on the scripts among them, and goes on.
  const libraries = (await run("ldd", programs)).stdout.match(/\/\S+(?= \(0x)/g);
  const files = [...programs, ...libraries, "/etc/mke2fs.conf"].map((path) =>
    join(realpathSync(dirname(path)), basename(path)).slice(1),
  );
  await output("tar", ["-chf", join(parts, "programs.tar"), "-C", "/", "--files-from=-"], {
    input: [...new Set(files)].join("\n"),
  });
}

function packSkeleton(parts: string) {
  return packLayer(parts, "skeleton", async (root) => {
    for (const path of ["usr/local/bin", "etc/lvm", "run/lock", "var", "tmp"]) {
      await mkdir(join(root, path), { recursive: true });
    }
    for (const name of ["bin", "sbin", "lib", "lib64"]) await symlink(`usr/${name}`, join(root, name));
    await symlink("/run", join(root, "var/run"));
    await symlink("/proc/mounts", join(root, "etc/mtab"));
    if (!systemPath.split(":").includes(dirname(process.execPath))) {
      await symlink(process.execPath, join(root, "usr/local/bin/node"));
    }
    await writeFile(join(root, "etc/passwd"), "root:x:0:0::/:/bin/sh\npostgres:x:999:999::/:/bin/sh\n");
    await writeFile(join(root, "etc/lvm/lvm.conf"), lvmWithoutDevices);
  });
}

function packZea(parts: string) {
  return packLayer(parts, "zea", async (root) => {
    const bundles = join(root, "usr/local/lib/zea");
    // A build that runs meanwhile has temporary files there.
    await cp(dirname(program("zea")), bundles, { recursive: true, filter: (path) => !/\.js\.\d+$/.test(path) });
    await writeFile(join(bundles, "package.json"), JSON.stringify({ type: "module" }));
    await mkdir(join(root, "usr/local/bin"));
    await symlink("../lib/zea/zea.js", join(root, "usr/local/bin/zea"));
    await cp(restic, join(root, "usr/local/bin/restic"));
  });
}

async function packLayer(parts: string, name: string, fill: (root: string) => Promise<void>) {
  await fill(join(parts, name));
  await output("tar", ["-cf", `${name}.tar`, "--mode=a+rX", "-C", name, "."], { cwd: parts });
}
