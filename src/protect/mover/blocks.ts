/** Writing to block devices without filling thin ones. */
import { open, stat } from "node:fs/promises";
import { output } from "../../runtime/subprocess.ts";

/** The smallest chunk of a thin pool. */
const GRAIN = 64 * 1024;
const BATCH = 64 * GRAIN;
const ZEROS = Buffer.alloc(GRAIN);

const isZero = (grain: Buffer): boolean => grain.equals(ZEROS.subarray(0, grain.length));

export async function deviceBytes(path: string, env: NodeJS.ProcessEnv): Promise<number> {
  const found = await stat(path);
  return found.isFile() ? found.size : Number(await output("blockdev", ["--getsize64", path], { env }));
}

/**
 * Writes `data` to the start of a device, durably, and gives its length. Zeros are written only where the device
 * reads as something else, as a new thick or encrypted one does.
 */
export async function writeSparse(
  data: AsyncIterable<Buffer>,
  path: string,
  onProgress: (doneBytes: number) => void = () => {},
): Promise<number> {
  const device = await open(path, "r+");
  const present = Buffer.allocUnsafe(BATCH);

  async function write(batch: Buffer, position: number): Promise<void> {
    const starts = Array.from({ length: Math.ceil(batch.length / GRAIN) }, (_, index) => index * GRAIN);
    const zeros = starts.filter((at) => isZero(batch.subarray(at, at + GRAIN)));
    const { bytesRead } = zeros.length > 0 ? await device.read(present, 0, batch.length, position) : { bytesRead: 0 };
    const holes = zeros.filter((at) => {
      const end = Math.min(at + GRAIN, batch.length);
      return end <= bytesRead && isZero(present.subarray(at, end));
    });
    let from = 0;
    for (const hole of [...holes, batch.length]) {
      while (from < hole) from += (await device.write(batch, from, hole - from, position + from)).bytesWritten;
      from = hole + GRAIN;
    }
    onProgress(position + batch.length);
  }

  // One batch fills while the other is written.
  let [filling, other] = [Buffer.allocUnsafe(BATCH), Buffer.allocUnsafe(BATCH)];
  let writing = Promise.resolve();
  let [filled, position] = [0, 0];
  try {
    for await (const chunk of data) {
      for (let taken = 0; taken < chunk.length; ) {
        const copied = chunk.copy(filling, filled, taken);
        [taken, filled] = [taken + copied, filled + copied];
        if (filled < BATCH) continue;
        await writing;
        writing = write(filling, position);
        // It is awaited later, and must not count as unhandled until then.
        writing.catch(() => {});
        [filling, other, filled, position] = [other, filling, 0, position + BATCH];
      }
    }
    await writing;
    await write(filling.subarray(0, filled), position);
    await device.sync();
    return position + filled;
  } finally {
    await device.close();
  }
}
