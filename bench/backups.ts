import { randomBytes, randomUUID } from "node:crypto";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { output } from "../src/runtime/subprocess.ts";
import { findRestic } from "../src/sandbox/binaries/find.ts";
import { officialOrigins } from "../src/sandbox/binaries/releases.ts";
import { startMover } from "../test/support/mover.ts";
import { type Bench, median, type Row, type Suite, secondsFor, times } from "./suite.ts";
import { childrenCpuSeconds } from "./usage.ts";

const MiB = 2 ** 20;
const keys = { RESTIC_PASSWORD: "bench" };
const ROUNDS = 3;

type Data = { name: string; block: boolean; fill(path: string): void };
type Cost = Record<"time" | "CPU", number>;
type Times = Record<"backup" | "restore", { zea: Cost; engine: Cost }>;

function writeRandom(path: string, megabytes: number): void {
  for (let written = 0; written < megabytes; written += 16) fs.appendFileSync(path, randomBytes(16 * MiB));
}

function dataSets(scale: number): Data[] {
  const [files, megabytes] = [40_000 * scale, 1024 * scale];
  return [
    { name: "nothing", block: false, fill() {} },
    {
      name: `${files} files of 4 KiB`,
      block: false,
      fill(path) {
        for (const folder of times(files / 100, (index) => join(path, String(index)))) {
          fs.mkdirSync(folder);
          times(100, (index) => fs.writeFileSync(join(folder, String(index)), randomBytes(4096)));
        }
      },
    },
    { name: `one file of ${megabytes} MiB`, block: false, fill: (path) => writeRandom(join(path, "file"), megabytes) },
    {
      name: `block, ${megabytes} MiB, half used`,
      block: true,
      fill(path) {
        writeRandom(path, megabytes / 2);
        fs.truncateSync(path, megabytes * MiB);
      },
    },
  ];
}

async function* run({ dist, small, progress }: Bench): AsyncIterable<Row> {
  const restic = await findRestic({ env: process.env, origins: officialOrigins, report: progress });
  const top = fs.mkdtempSync(join(tmpdir(), "zea-bench-"));
  const blank = join(top, "blank");

  async function round(from: { path: string; block: boolean }): Promise<Times> {
    const folder = fs.mkdtempSync(join(top, "round-"));
    const [url, other] = [join(folder, "zea"), join(folder, "engine")];
    for (const repository of [url, other]) fs.cpSync(blank, repository, { recursive: true });
    const to = { path: join(folder, "data"), block: from.block };
    const renew = async (): Promise<void> => {
      fs.rmSync(to.path, { recursive: true, force: true });
      if (from.block) await output("truncate", [`--reference=${from.path}`, to.path]);
      else fs.mkdirSync(to.path);
      await output("sync", ["--file-system", folder]);
    };
    let snapshot = "";
    async function move(task: object): Promise<void> {
      const job = { ...task, repository: { url } };
      const { code, verdict, stderr } = await startMover({ restic, mover: join(dist, "mover.js"), folder, keys, job })
        .ended;
      if (code !== 0) throw new Error(stderr);
      snapshot = verdict.backup?.snapshot ?? snapshot;
    }
    const engine = (script: string): Promise<string> => {
      const env = { ...process.env, ...keys, RESTIC_REPOSITORY: other, RESTIC_CACHE_DIR: join(folder, randomUUID()) };
      return output("sh", ["-ec", script, restic, from.path, to.path], { env });
    };
    const identity = {
      id: randomUUID(),
      name: "a",
      namespace: "a",
      claim: "a",
      record: "",
      time: new Date().toISOString(),
    };
    const [save, load] = from.block
      ? ['"$0" backup --stdin <"$1"', '"$0" dump latest stdin 1<>"$2"']
      : ['cd "$1/.."; "$0" backup data', '"$0" restore --sparse latest --target "$2/.."'];
    async function timed(action: () => Promise<unknown>): Promise<Cost> {
      await renew();
      const before = childrenCpuSeconds(process.pid);
      const time = await secondsFor(action);
      return { time, CPU: childrenCpuSeconds(process.pid) - before };
    }
    /** Memory that has just been freed is quicker to get, so each side runs once before it is timed. */
    async function warm(action: () => Promise<unknown>): Promise<Cost> {
      await timed(action);
      return timed(action);
    }
    const result = {
      backup: {
        zea: await timed(() => move({ do: "backup", from, identity })),
        engine: await timed(() => engine(save)),
      },
      restore: {
        zea: await warm(() => move({ do: "restore", snapshot, to, verify: false })),
        engine: await warm(() => engine(`${load}; sync --file-system "$2"`)),
      },
    };
    fs.rmSync(folder, { recursive: true });
    return result;
  }

  try {
    await output(restic, ["init", "--no-cache", "--repo", blank], { env: keys });
    const start = { backup: { time: 0, CPU: 0 }, restore: { time: 0, CPU: 0 } };
    for (const { name, block, fill } of dataSets(small ? 1 / 4 : 1)) {
      progress(name);
      const path = join(fs.mkdtempSync(join(top, "source-")), "data");
      if (!block) fs.mkdirSync(path);
      fill(path);
      const rounds: Times[] = [];
      while (rounds.length < ROUNDS) rounds.push(await round({ path, block }));
      fs.rmSync(path, { recursive: true });
      for (const job of ["backup", "restore"] as const) {
        for (const cost of ["time", "CPU"] as const) {
          const of = (side: "zea" | "engine"): number => median(rounds.map((one) => one[job][side][cost]));
          if (name === "nothing") {
            const value = Math.max(of("zea") - of("engine"), 0);
            start[job][cost] = value;
            yield { name: `${job} ${cost}: the mover's fixed start`, unit: "s", value, target: { atMost: 5 } };
          } else
            yield {
              name: `${job} ${cost}: ${name}`,
              unit: "s",
              value: of("zea") - start[job][cost],
              peerMeasured: of("engine"),
              target: { ratio: 1.2 },
            };
        }
      }
    }
  } finally {
    fs.rmSync(top, { recursive: true, force: true });
  }
}

export const backupSuite: Suite = {
  name: "backups",
  peer: "restic alone",
  method:
    "the mover less its fixed start, outside a pod, to a folder; a file stands in for the block device; medians of 3",
  run,
};
