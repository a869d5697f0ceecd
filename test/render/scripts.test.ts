import { execFile, spawnSync } from "node:child_process";
import { once } from "node:events";
import {
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { readHead } from "../../src/local/filesystems.ts";
import { newerExt4, tooNew } from "../support/disk-formats.ts";
import { render, SATELLITE } from "./fixtures.ts";

const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin`, LVM_SUPPRESS_FD_WARNINGS: "1" };
const run = (argv, more) => promisify(execFile)(argv[0], argv.slice(1), { env: { ...env, ...more } });
const installed = (...programs) => programs.every((name) => !spawnSync(name, ["--help"], { env }).error);
const root = mkdtempSync(join(tmpdir(), "zea scripts "));
afterAll(() => rmSync(root, { recursive: true }));

describe.skipIf(!installed("lvmconfig"))("the LVM set-up, with the real lvmconfig", () => {
  const { command } = render().container(SATELLITE, "setup-lvm-configuration");

  /** Runs it twice, as a restarted pod does, and gives the settings that LVM then reads. */
  async function setUp(files) {
    const [host, target] = ["host", "target"].map((name) => mkdtempSync(join(root, name)));
    mkdirSync(join(host, "profile"));
    for (const [name, text] of Object.entries(files)) writeFileSync(join(host, name), text, { mode: 0o444 });
    for (const _ of [1, 2]) await run([...command, "set-up", host, target, "", "", host]);
    await run(["lvmconfig", "--validate"], { LVM_SYSTEM_DIR: target });
    const { stdout } = await run(["lvmconfig"], { LVM_SYSTEM_DIR: target });
    return { settings: stdout.match(/\w+=.*/g).sort(), profiles: readdirSync(join(target, "profile")) };
  }
  const ALWAYS = ['global_filter="r|^/dev/drbd|"', "monitoring=0"];

  test("on a host without LVM it does without udev", async () => {
    const { settings } = await setUp({});
    expect(settings).toEqual([...ALWAYS, "obtain_device_list_from_udev=0", "udev_rules=0", "udev_sync=0"]);
  });

  test("it keeps the host's settings and profiles, but never scans DRBD", async () => {
    expect(
      await setUp({
        "lvm.conf":
          'devices { global_filter = ["a|.*|"] }\nactivation { monitoring = 1 }\nglobal { use_lvmlockd = 1 }\n',
        "lvmlocal.conf": "local { host_id = 7 }\n",
        "profile/thin pool.profile": "allocation { thin_pool_zero = 0 }\n",
      }),
    ).toEqual({ settings: [...ALWAYS, "host_id=7", "use_lvmlockd=1"].sort(), profiles: ["thin pool.profile"] });
  });

  test("it reports the loaded DRBD version, and never fails for that", async () => {
    const folder = mkdtempSync(join(root, "version"));
    const [version, status] = ["version", "status"].map((name) => join(folder, name));
    const report = (to) => run([...command, "set-up", folder, folder, version, to, folder]);
    await report(status);
    expect(readdirSync(folder)).not.toContain("status");
    writeFileSync(version, "9.3.4\n");
    for (const to of [join(folder, "no", "such"), status]) await report(to);
    expect(readFileSync(status, "utf8")).toBe("9.3.4\n");
  });

  test("it removes the DRBD files that a power cut has emptied, and no others", async () => {
    const [folder, resources] = ["lvm", "resources"].map((name) => mkdtempSync(join(root, name)));
    const files = { "empty.res": "", "zeros.res": "\0".repeat(900), "good.res": 'resource "a" {}', mapping: "" };
    for (const [name, text] of Object.entries(files)) writeFileSync(join(resources, name), text);
    await run([...command, "set-up", folder, folder, "", "", resources]);
    expect(readdirSync(resources)).toEqual(["good.res", "mapping"]);
  });

  test("its log has nothing of what is in a DRBD file", async () => {
    const folder = mkdtempSync(join(root, "secret"));
    writeFileSync(join(folder, "a.res"), 'net { shared-secret "hush"; }');
    const { stdout, stderr } = await run([...command, "set-up", folder, folder, "", "", folder]);
    expect(stderr).toContain("a.res");
    expect(stdout + stderr).not.toContain("hush");
  });

  test("it fails on a configuration that LVM cannot read", async () => {
    await expect(setUp({ "lvm.conf": "devices {{" })).rejects.toThrow(/Parse error/);
  });
});

describe.skipIf(!installed("keytool", "openssl", "curl"))("the controller's probe, with real keystores", () => {
  const { command } = render({ internalTLS: {} }).container("linstor-controller").livenessProbe.exec;
  const server = createServer((request, response) => response.writeHead(Number(request.url.slice(1))).end());
  const directory = (name) => join(root, name);
  const probe = (status, ...stores) =>
    run([...command.slice(0, 4), `http://127.0.0.1:${server.address().port}/${status}`, ...stores.map(directory)]);

  beforeAll(async () => {
    await once(server.listen(0, "127.0.0.1"), "listening");
    for (const name of ["current", "renewed", "unreadable"]) {
      mkdirSync(directory(name));
      mkdirSync(directory(`${name}-pem`));
    }
    const files = (name) => ["tls.key", "tls.crt"].map((file) => directory(`${name}-pem/${file}`));
    for (const [key, certificate] of ["current", "renewed"].map(files)) {
      const request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=linstor";
      await run([...request.split(" "), "-keyout", key, "-out", certificate]);
    }
    // The same two steps by which the image makes its keystore.
    const [[key, certificate], bundle, store] = [
      files("current"),
      directory("bundle"),
      directory("current/keystore.jks"),
    ];
    const bundling = "openssl pkcs12 -export -name linstor -passout pass:linstor";
    await run([...bundling.split(" "), "-inkey", key, "-in", certificate, "-out", bundle]);
    const importing = "keytool -importkeystore -noprompt -srcstorepass linstor -deststorepass linstor";
    await run([...importing.split(" "), "-srckeystore", bundle, "-destkeystore", store]);
    for (const name of ["renewed", "unreadable"]) copyFileSync(store, directory(`${name}/keystore.jks`));
  });
  afterAll(() => server.close());

  test("it passes while the loaded certificate is the mounted one, or there is no other to load", async () => {
    await expect(probe(200, "current", "unreadable")).resolves.toMatchObject({ stdout: "" });
  });

  test("it fails once any certificate was renewed", async () => {
    await expect(probe(200, "current", "renewed")).rejects.toMatchObject({
      stdout: expect.stringContaining("renewed-pem was renewed"),
    });
  });

  test("it fails when the controller is unhealthy", async () => {
    await expect(probe(500, "current")).rejects.toThrow(/error: 500/);
  });
});

describe.skipIf(!installed("mkfs.xfs", "mkfs.ext4"))("the satellite's mkfs, called as LINSTOR calls it", () => {
  /** Gives the features that the oldest kernel lacks. */
  async function format(type, ...args) {
    const { container, pod, get } = render();
    const { name, subPath } = container(SATELLITE).volumeMounts.find(
      ({ mountPath }) => mountPath === `/usr/local/sbin/mkfs.${type}`,
    );
    const { configMap } = pod(SATELLITE).volumes.find((volume) => volume.name === name);
    const folder = mkdtempSync(join(root, "mkfs"));
    const [program, disk] = [join(folder, `mkfs.${type}`), join(folder, "disk")];
    writeFileSync(program, get("ConfigMap", configMap.name).data[subPath], { mode: configMap.defaultMode });
    writeFileSync(disk, "");
    truncateSync(disk, 320 * 2 ** 20);
    const forced = type === "xfs" ? ["-f", "-K"] : ["-F", "-E", "nodiscard"];
    await run(["env", newerExt4(folder), program, "-q", ...args, ...forced, disk]);
    return tooNew(type, await readHead(disk));
  }

  test.each([
    [["xfs"], []],
    [["xfs", "-m", "reflink=0", "-L", "a b"], []],
    [["xfs", "-m", "bigtime=1"], ["incompat 0x8"]],
    [["ext4"], []],
    [["ext4", "-O", "^huge_file"], []],
    [["ext4", "-O", "orphan_file"], ["compat 0x1000"]],
  ])("with %j leaves on %j", async (args, expected) => {
    expect(await format(...args)).toEqual(expected);
  });
});
