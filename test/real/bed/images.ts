// Each image is a folder: the files of its parts, to be laid over the base.
import { existsSync, readFileSync } from "node:fs";
import { cp, mkdir, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { systemPath } from "../../support/needs.mjs";
import { type Parts, tagOf } from "../settings.ts";

const SIDECARS = "csi-attacher csi-provisioner csi-resizer csi-snapshotter csi-node-driver-registrar livenessprobe";

/** Compiling and verifying cost an emulated processor more than they gain. */
const SPARE_THE_EMULATOR = [
  "-XX:TieredStopAtLevel=1 -XX:CompileThresholdScaling=10 -Xverify:none -XX:+UseSerialGC -Xmn128m -XX:-UsePerfData",
  "-Dguice_include_stack_traces=OFF -Dguice_bytecode_gen_option=DISABLED",
  ...["keyPbe", "certPbe", "mac"].map((part) => `-Dkeystore.pkcs12.${part}IterationCount=1`),
].join(" ");

/**
 * An emulated Java takes most of a minute for each `keytool`, and a satellite's entry point runs two. In a guest, this
 * stands in for them: Java opens the PKCS #12 file as it is, and the trust store is a JKS of the file's first
 * certificate, as with the real one. The controller runs beside the guests, and gets the real one.
 */
const KEYTOOL = `#!/usr/bin/python3 -IS
import base64, hashlib, os, struct, sys
if not os.path.isdir("/sys/module/drbd"):
    os.execv("/usr/bin/keytool", sys.argv)
flag = lambda name: sys.argv[sys.argv.index(name) + 1]
text = lambda value: struct.pack(">H", len(value)) + value.encode()
if "-importkeystore" in sys.argv:
    store = open(flag("-srckeystore"), "rb").read()
else:
    der = base64.b64decode(open(flag("-file")).read().split("-----")[2])
    store = struct.pack(">4I", 0xFEEDFEED, 2, 1, 2) + text(flag("-alias")) + bytes(8) + text("X.509")
    store += struct.pack(">I", len(der)) + der
    store += hashlib.sha1(flag("-deststorepass").encode("utf-16-be") + b"Mighty Aphrodite" + store).digest()
open(flag("-destkeystore"), "wb").write(store)
`;

type Recipe = {
  /** By path in the image, the file or folder to copy there. */
  copies?: [string, string][];
  files?: Record<string, string>;
  links?: Record<string, string>;
  config?: { Entrypoint?: string[]; Cmd?: string[]; Env?: string[]; User?: string };
};

/** The folder of the image that a pod names. One that was built without a tag answers to any. */
export function findImage(images: string, reference: string): string | undefined {
  const [name, tag] = reference.split("/").at(-1).split(":");
  return [`${name}@${tag}`, name].find((folder) => existsSync(join(images, `${folder}.json`)));
}

export const imageConfig = (images: string, name: string) =>
  JSON.parse(readFileSync(join(images, `${name}.json`), "utf8"));

export async function buildImages(folder: string, parts: Parts, sources: string) {
  const images = join(folder, "images");

  async function build(name: string, { copies = [], files = {}, links = {}, config = {} }: Recipe) {
    const layer = join(images, name);
    if (existsSync(layer)) return;
    const place = async (path: string) => {
      await mkdir(dirname(join(layer, path)), { recursive: true });
      return join(layer, path);
    };
    for (const [path, from] of copies)
      await cp(from, await place(path), { recursive: true, verbatimSymlinks: true, preserveTimestamps: true });
    for (const [path, content] of Object.entries(files)) await writeFile(await place(path), content, { mode: 0o755 });
    for (const [path, target] of Object.entries(links)) await symlink(target, await place(path));
    await writeFile(`${layer}.json`, JSON.stringify({ ...config, Env: [`PATH=${systemPath}`, ...(config.Env ?? [])] }));
  }

  const node = process.execPath.startsWith("/usr/") ? [] : [["usr/local/bin/node", process.execPath]];
  const withDrbd = [["", parts.drbdUtils], ...node];
  const single = (path: string, from: string): Recipe => ({ copies: [[path, from]], config: { Entrypoint: [path] } });

  const kubelet = parts.kubelet ? [["usr/local/bin/kubelet", parts.kubelet]] : [];
  const zfs = parts.zfs ? [["", parts.zfs]] : [];
  const scripts = ["agent.mjs", "zfs.sh"].map((name) => [name, join(sources, "node", name)]);
  await build("node", { copies: [...withDrbd, ...scripts, ...kubelet, ...zfs] });
  await build("tools", {
    copies: [["writer.sh", join(sources, "bed/writer.sh")]],
    config: { Cmd: ["sleep", "infinity"] },
  });
  for (const name of SIDECARS.split(" ")) await build(name, single(`/${name}`, join(parts.sidecars, name)));
  await build(`piraeus-csi@${tagOf(parts.linstorCsi)}`, {
    copies: [["", parts.linstorCsi]],
    config: { Entrypoint: ["/linstor-csi"] },
  });
  for (const linstor of [parts.linstor, parts.newerLinstor].filter(Boolean)) {
    await build(`piraeus-server@${tagOf(linstor)}`, {
      copies: [...withDrbd, ...zfs, ["", linstor], ["usr/local/bin/kubectl", parts.kubectl]],
      files: { "var/log/linstor-controller/.keep": "", "usr/local/bin/keytool": KEYTOOL },
      config: {
        Entrypoint: ["/usr/bin/k8s-await-election", "/usr/bin/piraeus-entry.sh"],
        Env: [`JAVA_TOOL_OPTIONS=${SPARE_THE_EMULATOR}`],
      },
    });
  }
  if (parts.affinityController) {
    await build("linstor-affinity-controller", { copies: [["linstor-affinity-controller", parts.affinityController]] });
  }
  if (parts.haController)
    await build("piraeus-ha-controller", { copies: [...withDrbd, ["agent", parts.haController]] });

  // Two stand-ins: the loader has its modules ready built, and drbd-reactor, which only serves metrics, has none.
  await build("drbd9-bookworm", {
    copies: [["modules", parts.drbdModules]],
    files: {
      load: `#!/bin/sh -e
[ -d /sys/module/drbd ] || insmod /modules/drbd.ko usermode_helper=disabled
[ -d /sys/module/handshake ] || [ ! -e /modules/handshake.ko ] || insmod /modules/handshake.ko
[ -d /sys/module/drbd_transport_tcp ] || insmod /modules/drbd_transport_tcp.ko
`,
    },
    config: { Entrypoint: ["/load"] },
  });
  await build("drbd-reactor", {
    files: { "www/metrics": "", serve: "#!/bin/sh\ntrap exit TERM\nbusybox httpd -f -p 9942 -h /www &\nwait\n" },
    config: { Entrypoint: ["/serve"] },
  });

  return {
    folder: images,
    /** Laid out like the Dockerfile's. */
    buildZea: (tag: string, dist: string) =>
      build(`zea@${tag}`, {
        copies: [...withDrbd, ["usr/local/lib/zea", dist], ["usr/local/bin/restic", parts.restic]],
        files: { "usr/local/lib/zea/package.json": '{"type":"module"}' },
        links: { "usr/local/bin/zea": "../lib/zea/zea.js" },
        config: { Entrypoint: ["zea"], User: "65532:65532" },
      }),
  };
}
