// Dictates records to the writers, and keeps those that a volume has acknowledged. No fault reaches it.
import { randomBytes } from "node:crypto";
import { createServer, type Socket } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { InTurn } from "../../../src/runtime/in-turn.ts";

const PAUSE_MS = 400;

/** One run of a writer's container. Times are this process's, as a guest's clock lags. */
type Stint = { pod: string; node: string; writes: number; errors: number; first?: number; last?: number };
type Order = (order: string) => Promise<{ ok: boolean; lines: string[] }>;
type Journal = { records: string[]; times: number[]; stints: Stint[]; ask?: Order };

export function createLedger(pauseMs = PAUSE_MS) {
  const journals = new Map<string, Journal>();

  async function serve(socket: Socket) {
    socket.on("error", () => {}).setNoDelay();
    const lines = createInterface({ input: socket })
      .on("error", () => {})
      [Symbol.asyncIterator]();
    async function next(): Promise<string> {
      const { done, value } = await lines.next();
      if (done) throw new Error("the writer has ended");
      return value;
    }
    const turns = new InTurn();
    const ask: Order = (order) =>
      turns.run(["socket"], async () => {
        socket.write(`${order}\n`);
        const said = [await next()];
        while (!/^exit \d+$/.test(said.at(-1))) said.push(await next());
        return { ok: said.pop() === "exit 0", lines: said };
      });

    const [name, pod, node] = (await next()).split(" ");
    const journal = journals.get(name);
    const stint: Stint = { pod, node, writes: 0, errors: 0 };
    journal.stints.push(stint);
    journal.ask = ask;
    // A writer that has been replaced is still given records: if its volume took one, that would show as lost.
    while (journals.get(name) === journal) {
      const record = randomBytes(255).toString("hex");
      if ((await ask(`write ${record}`)).ok) {
        stint.writes++;
        stint.last = Date.now();
        stint.first ??= stint.last;
        journal.records.push(record);
        journal.times.push(stint.last);
      } else stint.errors++;
      await sleep(pauseMs);
    }
  }

  return {
    server: createServer((socket) => serve(socket).catch(() => socket.destroy())),
    calls: {
      /** A volume that was restored from a snapshot has to hold the first `count` records of its source. */
      openJournal(name: string, source?: { name: string; count: number }) {
        const records = source ? journals.get(source.name).records.slice(0, source.count) : [];
        journals.set(name, { records, times: [], stints: [] });
      },
      closeJournal: (name: string) => journals.delete(name),
      journal(name: string, since = 0) {
        const { records, times, stints } = journals.get(name);
        const pauses = times.slice(1).flatMap((time, index) => (time > since ? time - times[index] : []));
        return { count: records.length, stints, longestPauseMs: pauses.reduce((a, b) => Math.max(a, b), 0) };
      },
      /** Has the newest writer read its volume, past the page cache. */
      async audit(name: string) {
        const journal = journals.get(name);
        const acknowledged = [...journal.records];
        const { ok, lines } = await journal.ask("read");
        if (!ok) throw new Error(`${name} cannot be read`);
        // A write that a power cut tore has no line end, so the next record follows it on the same line.
        const found = new Set(lines.map((line) => line.slice(-510)));
        return { checked: acknowledged.length, lost: acknowledged.filter((record) => !found.has(record)).length };
      },
      fileSystemSize: async (name: string) => Number((await journals.get(name).ask("size")).lines[1]),
    },
  };
}
