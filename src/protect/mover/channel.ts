/** Carries a program's output at a fraction of the cost of Node's own pipes, which allocate a buffer for each 64 KiB. */
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { connect, createServer, type Socket } from "node:net";
import { join } from "node:path";

const BUFFER_BYTES = 2 ** 20;

export type Channel = {
  /** For the program. Destroy it once that has started, or `chunks` never ends. */
  inlet: Socket;
  /** Each is overwritten when the next is asked for. */
  chunks: AsyncIterable<Buffer>;
};

export async function openChannel(scratch: string): Promise<Channel> {
  const folder = await mkdtemp(join(scratch, "c"));
  const path = join(folder, "s");
  const buffer = Buffer.allocUnsafe(BUFFER_BYTES);
  const server = createServer({ pauseOnConnect: true });
  /** The length of the next chunk, or 0 at the end. */
  let settle: (next: number | Error) => void = () => {};
  const arrival = (): Promise<number | Error> => new Promise((resolve) => (settle = resolve));
  let next = arrival();
  const callback = (length: number): boolean => {
    settle(length);
    // Nothing more is read, not even the end, until `resume`.
    return false;
  };

  async function* chunksOf(outlet: Socket): AsyncIterable<Buffer> {
    try {
      for (let length = await next; length !== 0; length = await next) {
        if (length instanceof Error) throw length;
        next = arrival();
        yield buffer.subarray(0, length);
        outlet.resume();
      }
    } finally {
      outlet.destroy();
    }
  }

  try {
    await once(server.listen(path), "listening");
    const outlet = connect({ path, onread: { buffer, callback } });
    outlet.on("end", () => settle(0)).on("error", (error) => settle(error));
    const [[inlet]] = await Promise.all([once(server, "connection"), once(outlet, "connect")]);
    return { inlet, chunks: chunksOf(outlet) };
  } finally {
    server.close();
    await rm(folder, { recursive: true });
  }
}
