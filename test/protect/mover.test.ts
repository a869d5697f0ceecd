// The built mover with real restic, on folders and on a real S3 server.
import { randomBytes, randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { output } from "../../src/runtime/subprocess.ts";
import { freePort } from "../../src/sandbox/loopback.ts";
import { startMover } from "../support/mover.ts";
import { program } from "../support/programs.ts";
import { restic } from "../support/restic.ts";
import { startProxy, startS3 } from "../support/s3.ts";
import { until } from "../support/until.ts";

const MiB = 2 ** 20;
const PASSWORD = { RESTIC_PASSWORD: "open sesame\n" };
const folder = fs.mkdtempSync(join(tmpdir(), "zea-mover-"));
afterAll(() => fs.rmSync(folder, { recursive: true, force: true }));

function newVolume() {
  const path = join(fs.mkdtempSync(join(folder, "volume-")), "data");
  fs.mkdirSync(path);
  return { path, block: false };
}
function newDevice(content: Buffer | number) {
  const path = join(folder, randomUUID());
  fs.writeFileSync(path, typeof content === "number" ? "" : content);
  if (typeof content === "number") fs.truncateSync(path, content);
  return { path, block: true };
}
const identity = (more = {}) => ({
  ...{ id: randomUUID(), name: "monday", namespace: "shop", claim: "db", record: '{"a":"x,y"}' },
  ...{ time: new Date().toISOString(), ...more },
});
const start = (url, job, keys: object = PASSWORD, ...flags) =>
  startMover({ restic, mover: program("mover"), folder, keys, job: { ...job, repository: { url } }, flags });
const move = (...args: Parameters<typeof start>) => start(...args).ended;
async function succeed(...args: Parameters<typeof start>) {
  const { code, verdict, lines, stderr } = await move(...args);
  expect([code, stderr]).toEqual([0, ""]);
  return { ...verdict, entries: lines.filter(({ id }) => id) };
}
const LIST = { do: "list", create: false };
const restoreOf = ({ snapshot }, to) => ({ do: "restore", snapshot, to, verify: true });
const engine = (url, ...args) =>
  output(restic, ["--no-cache", "--repo", url, ...args], { env: { RESTIC_PASSWORD: "open sesame" } });

let blank: string;
beforeAll(async () => {
  blank = join(folder, "blank");
  expect(await succeed(blank, { do: "list", create: true })).toMatchObject({ listed: { created: true, count: 0 } });
});
function newRepository() {
  const url = join(folder, randomUUID());
  fs.cpSync(blank, url, { recursive: true });
  return url;
}
const filesIn = (path) =>
  fs
    .readdirSync(path, { recursive: true, withFileTypes: true })
    .flatMap((one) => (one.isFile() ? join(one.parentPath, one.name) : []));

const FILL = `
import os, sys
os.chdir(sys.argv[1])
os.mkdir("private", 0o700)
open("private/note", "w").write("hello")
open(b"not utf-8 \\xff\\n-x", "w").write("odd")
os.link("private/note", "hard")
os.symlink("/etc/passwd", "soft")
os.mkfifo("fifo")
with open("sparse", "wb") as file:
    file.write(b"head"); file.seek(48 << 20); file.write(b"tail")
os.setxattr("private/note", "user.kind", b"\\0binary")
os.setxattr(".", "user.top", b"yes")
if os.getuid() == 0:
    for path, owner in ((".", 999), ("private", 70), ("hard", 100000), ("soft", 5)): os.lchown(path, owner, owner + 1)
os.chmod("hard", 0o4750)
os.chmod(".", 0o2750)
`;
const DESCRIBE = `
import hashlib, os, stat, sys
os.chdir(sys.argv[1])
for path in sorted([b"."] + [os.path.join(top, name) for top, folders, files in os.walk(b".") for name in folders + files]):
    s = os.lstat(path)
    content = hashlib.sha256(open(path, "rb").read()).hexdigest() if stat.S_ISREG(s.st_mode) else os.readlink(path) if stat.S_ISLNK(s.st_mode) else ""
    names = [name for name in sorted(os.listxattr(path, follow_symlinks=False)) if name != "security.selinux"]
    print(path, oct(s.st_mode), s.st_uid, s.st_gid, s.st_nlink, s.st_mtime_ns, content, [(name, os.getxattr(path, name)) for name in names])
`;
const python = (script, { path }) => output("python3", ["-c", script, path]);
const allocated = (path) => fs.statSync(path).blocks * 512;

describe.concurrent("file systems", () => {
  test("owners, modes, times, links, attributes and holes survive a backup and a copy", async () => {
    const [url, from, restored, copied] = [newRepository(), newVolume(), newVolume(), newVolume()];
    await python(FILL, from);
    const before = await python(DESCRIBE, from);
    const made = identity({ time: "2026-03-01T02:00:00Z" });
    const { backup } = await succeed(url, { do: "backup", from, identity: made });
    const { namespace: _, ...described } = made;
    expect((await succeed(url, LIST)).entries).toEqual([{ ...backup, ...described, block: false }]);

    for (const { path } of [restored, copied])
      fs.writeFileSync(join(path, "sparse"), Buffer.alloc(20 * MiB, "left by a killed attempt"));
    await succeed(url, restoreOf(backup, restored));
    await succeed(url, { do: "copy", from, to: copied });
    for (const to of [restored, copied]) {
      expect(await python(DESCRIBE, to)).toBe(before);
      expect(allocated(join(to.path, "sparse"))).toBeLessThan(2 * MiB);
    }
    expect(await engine(url, "dump", "--tag=claim=db,complete", "latest", "/data/private/note")).toBe("hello");
  });

  test("a second backup adds only the change, and reads again what was unsettled in the first", async () => {
    const [url, from] = [newRepository(), newVolume()];
    fs.writeFileSync(join(from.path, "old"), randomBytes(4 * MiB));
    const at = (hours) => identity({ time: new Date(Date.now() + hours * 3_600_000).toISOString() });
    const back = async (hours) => (await succeed(url, { do: "backup", from, identity: at(hours) })).backup;
    const summaryOf = async ({ snapshot }) => JSON.parse(await engine(url, "cat", "snapshot", snapshot)).summary;
    const first = await back(0);
    const second = await back(24);
    const third = await back(48);
    expect([first.addedBytes > 4 * MiB, second.addedBytes < 4096]).toEqual([true, true]);
    expect([await summaryOf(second), await summaryOf(third)]).toMatchObject([
      { files_changed: 1 },
      { files_unmodified: 1 },
    ]);

    await succeed(url, { do: "forget", ids: [first.id, third.id] });
    expect((await succeed(url, LIST)).entries.map(({ id }) => id)).toEqual([second.id]);
    await engine(url, "check", "--read-data");
  });

  test("a backup with an unreadable file is not listed, and goes with a later pruning", async () => {
    const [url, from] = [newRepository(), newVolume()];
    // Not even root can open a path that is this long.
    const deep = 'import os, sys\nos.chdir(sys.argv[1])\nfor _ in range(20): os.mkdir("d" * 250); os.chdir("d" * 250)';
    await python(deep, from);
    const { code, verdict } = await move(url, { do: "backup", from, identity: identity() });
    await output("find", [from.path, "-mindepth", "1", "-delete"]);
    expect([code, verdict.failure.reason, (await succeed(url, LIST)).entries]).toEqual([1, "SourceUnreadable", []]);

    await engine(url, "backup", "--host=shop/db", "--time=2020-01-01 00:00:00", "--tag=by-hand", from.path);
    await succeed(url, { do: "backup", from, identity: identity() });
    await succeed(url, { do: "forget", ids: [] });
    const left = JSON.parse(await engine(url, "snapshots", "--json"));
    expect(left.map(({ tags }) => tags.at(-1))).toEqual(["by-hand", "complete"]);
  });

  test("a killed backup leaves no verdict, and the next attempt gets past its lock and makes one copy", async () => {
    const [url, from] = [newRepository(), newVolume()];
    // Long to read, so that the kill comes in time.
    fs.writeFileSync(join(from.path, "file"), "");
    fs.truncateSync(join(from.path, "file"), 2 ** 40);
    const job = { do: "backup", from, identity: identity() };
    const first = start(url, job);
    const locks = () => (fs.existsSync(join(url, "locks")) ? fs.readdirSync(join(url, "locks")) : []);
    await until(() => locks().some((name) => /^[0-9a-f]{64}$/.test(name)), { what: "restic's lock" });
    first.kill();
    expect((await first.ended).verdict).toBeUndefined();
    fs.truncateSync(join(from.path, "file"), MiB);
    const { backup } = await succeed(url, job);
    expect((await succeed(url, job)).backup).toEqual(backup);
    expect([locks(), filesIn(join(url, "snapshots")).length]).toEqual([[], 1]);
  });
});

describe.concurrent("block volumes, as files", () => {
  const image = Buffer.concat([randomBytes(MiB + 512), Buffer.alloc(30 * MiB), randomBytes(512)]);

  test("zeros stay holes in an empty device, and replace what a used one holds", async () => {
    const [url, from] = [newRepository(), newDevice(image)];
    const { backup } = await succeed(url, { do: "backup", from, identity: identity() });
    expect(backup).toMatchObject({ block: true, bytes: image.length });
    const [empty, used, copied] = [
      newDevice(image.length),
      newDevice(Buffer.alloc(image.length, 7)),
      newDevice(image.length),
    ];
    await Promise.all([empty, used].map((to) => succeed(url, restoreOf(backup, to))));
    await succeed(url, { do: "copy", from, to: copied });
    for (const { path } of [empty, used, copied]) expect(fs.readFileSync(path).equals(image)).toBe(true);
    for (const { path } of [empty, copied]) expect(allocated(path)).toBeLessThan(2 * MiB);
  });

  test("a device that is too small is refused", async () => {
    const { verdict } = await move("", { do: "copy", from: newDevice(2 * MiB), to: newDevice(MiB) });
    expect(verdict.failure.reason).toBe("RestoreTooLarge");
  });
});

describe.concurrent("faults", () => {
  const reasonOf = async (...args: Parameters<typeof start>) => (await move(...args)).verdict.failure?.reason;

  test("a wrong key changes nothing, and only a check makes a repository", async () => {
    const url = newRepository();
    const before = filesIn(url);
    expect(await reasonOf(url, { do: "list", create: true }, { RESTIC_PASSWORD: "wrong" })).toBe("WrongKey");
    expect(filesIn(url)).toEqual(before);
    const nowhere = join(folder, "unmounted");
    for (const job of [LIST, { do: "backup", from: newVolume(), identity: identity() }])
      expect(await reasonOf(nowhere, job)).toBe("NoRepository");
    expect(fs.existsSync(nowhere)).toBe(false);
  });

  test.each([
    ["altered", (file) => fs.writeFileSync(file, randomBytes(fs.statSync(file).size))],
    ["missing", (file) => fs.rmSync(file)],
  ])("a restore from a repository with %s data says that it is damaged", async (_, damage) => {
    const [url, from] = [newRepository(), newVolume()];
    fs.writeFileSync(join(from.path, "file"), randomBytes(MiB));
    const files = (await succeed(url, { do: "backup", from, identity: identity() })).backup;
    const block = (await succeed(url, { do: "backup", from: newDevice(randomBytes(MiB)), identity: identity() }))
      .backup;
    for (const file of filesIn(join(url, "data")).filter((one) => fs.statSync(one).size > MiB)) {
      fs.chmodSync(file, 0o600);
      damage(file);
    }
    expect(await reasonOf(url, restoreOf(files, newVolume()))).toBe("RepositoryDamaged");
    expect(await reasonOf(url, restoreOf(block, newDevice(MiB)))).toBe("RepositoryDamaged");
  });

  describe("on S3", () => {
    let s3: Awaited<ReturnType<typeof startS3>>;
    let keys: Record<string, string>;
    beforeAll(async () => {
      s3 = await startS3();
      keys = {
        ...PASSWORD,
        AWS_ACCESS_KEY_ID: s3.env.AWS_ACCESS_KEY_ID,
        AWS_SECRET_ACCESS_KEY: s3.env.AWS_SECRET_ACCESS_KEY,
      };
      return () => s3.stop();
    });
    const CREATE = { do: "list", create: true };
    const AT_ONCE = "--patience=1ms";

    test("a private CA has to be given, and then a volume goes there and back", async () => {
      const [url, from, to] = [`s3:${s3.secureEndpoint}/backups/tls`, newVolume(), newVolume()];
      const { failure } = (await move(url, CREATE, keys, AT_ONCE)).verdict;
      expect(failure).toMatchObject({ reason: "TargetUnreachable", message: expect.stringContaining("x509") });
      const trusting = { ...keys, "ca.crt": fs.readFileSync(s3.caFile, "utf8") };
      await python(FILL, from);
      await succeed(url, CREATE, trusting);
      const { backup } = await succeed(url, { do: "backup", from, identity: identity() }, trusting);
      await succeed(url, restoreOf(backup, to), trusting);
      expect(await python(DESCRIBE, to)).toBe(await python(DESCRIBE, from));
    });

    test("keys from files that were saved on Windows open the same repository", async () => {
      const url = `s3:${s3.endpoint}/backups/windows`;
      await succeed(url, CREATE, keys);
      for (const encoding of ["utf8", "utf16le"] as const) {
        const saved = Object.entries(keys).map(([name, key]) => [
          name,
          Buffer.from(`\uFEFF${key.trim()}\r\n`, encoding),
        ]);
        expect(await succeed(url, LIST, Object.fromEntries(saved))).toMatchObject({ listed: { count: 0 } });
      }
    });

    test("wrong AWS keys and a server that is down are told apart", async () => {
      const url = `s3:${s3.endpoint}/backups/denied`;
      expect(await reasonOf(url, CREATE, { ...keys, AWS_SECRET_ACCESS_KEY: "wrong" }, AT_ONCE)).toBe("TargetDenied");
      expect(await reasonOf(url, CREATE, { ...keys, AWS_ACCESS_KEY_ID: "nobody" }, AT_ONCE)).toBe("TargetDenied");
      expect(await reasonOf(`s3:http://127.0.0.1:${await freePort()}/backups`, CREATE, keys, AT_ONCE)).toBe(
        "TargetUnreachable",
      );
    });

    test("a bucket that is full, simulated by a proxy, fails the backup and harms no other", async ({
      onTestFinished,
    }) => {
      const proxy = await startProxy(s3);
      const [url, from] = [`s3:${proxy.endpoint}/backups/full`, newVolume()];
      onTestFinished(proxy.stop);
      await succeed(url, CREATE, keys);
      const { backup } = await succeed(url, { do: "backup", from, identity: identity() }, keys);
      proxy.onUpload = (answer) =>
        answer.writeHead(400).end("<Error><Code>QuotaExceeded</Code><Message>Bucket quota exceeded</Message></Error>");
      fs.writeFileSync(join(from.path, "new"), randomBytes(MiB));
      expect(await reasonOf(url, { do: "backup", from, identity: identity() }, keys, AT_ONCE)).toBe("TargetFull");
      expect((await succeed(url, LIST, keys)).entries).toMatchObject([backup]);
    });
  });
});
