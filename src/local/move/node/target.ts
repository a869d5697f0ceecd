/** The new node's part in a move. */
import { once } from "node:events";
import type { TLSSocket } from "node:tls";
import { VOLUME_ANNOTATION } from "../../../api/logical-volume.ts";
import { isThin, zeroesNewChunks } from "../../../lvm/attributes.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { volumeIn } from "../../devices/store.ts";
import { Disk, Layout } from "./disk.ts";
import { holdUnused } from "./fence.ts";
import { type BlockDevice, blockDeviceOf, type Job } from "./job.ts";
import { conclude, receive } from "./transfer.ts";

/** Takes the copy until it is sealed. From then on nothing is written to it in this round, by any process. */
export async function receiveVolume(job: Job): Promise<void> {
  const { listener, signal, copy, log } = job;
  if (job.own().sealed) return;
  if (!listener) throw new Error("it has no address to be reached at; set POD_IP, and --move-bind-address");
  const identity = await job.identity();
  const sealed = new AbortController();
  const over = AbortSignal.any([signal, sealed.signal]);
  let present: TLSSocket | undefined;
  let sessions = Promise.resolve();

  async function serve(socket: TLSSocket): Promise<void> {
    if (over.aborted || job.own().sealed || job.own().certificate !== identity.fingerprint)
      return void socket.destroy();
    try {
      const digest = await fill(job, socket);
      if (!digest) return void socket.destroy();
      await job.report({ sealed: digest });
      conclude(socket);
      present = undefined;
      sealed.abort();
    } catch (error) {
      if (!socket.destroyed && !signal.aborted) log.warn({ error: messageOf(error) }, "cannot take the copy");
      conclude(socket, error);
    }
  }
  const guest = {
    certificate: () => job.peer().certificate,
    admit(socket: TLSSocket): void {
      // A write of an earlier connection must not land after one of this.
      present?.destroy();
      present = socket;
      sessions = sessions.then(() => serve(socket));
    },
  };
  try {
    await listener.port.whileOpen(copy.metadata.uid ?? "", identity, guest, async (port) => {
      await job.report({ certificate: identity.fingerprint, host: listener.host, port, problem: undefined });
      if (!over.aborted && !job.own().sealed) await once(over, "abort");
    });
  } finally {
    present?.destroy();
    await sessions;
  }
}

async function fill(job: Job, socket: TLSSocket): Promise<string | undefined> {
  const { copy, record, manager } = job;
  const id = copy.metadata.uid ?? "";
  const device = await blockDeviceOf(job, id);
  if (device.bytes < record.sizeBytes) throw new Error(`the new volume has only ${device.bytes} bytes`);
  // There, a write would put old data where the chunks beside it have been found to hold zeros.
  const { attr } = volumeIn(manager.status(), id)?.lv ?? {};
  if (attr && isThin(attr) && !zeroesNewChunks(attr))
    throw new Error("its thin pool does not zero new chunks, which would spoil the copy; run lvchange --zero y on it");
  const held = await holdUnused(device.path, device.number);
  if (!held) throw new Error("the new volume is in use, so it is not written to");
  let disk: Disk | undefined;
  try {
    disk = await Disk.open(device.path, new Layout(record.sizeBytes), "write");
    return await receive(socket, {
      disk,
      onHello: (payload) => checkHello(job, device, JSON.parse(payload.toString())),
      beforeWrite() {
        // The space that is left in a nearly full pool is for the volumes that are in use.
        const { deviceClass } = volumeIn(manager.status(), id) ?? {};
        const { problem } = manager.status().classes.find(({ name }) => name === deviceClass) ?? {};
        if (problem) throw new Error(`device class ${deviceClass}: ${problem}`);
      },
    });
  } finally {
    await disk?.close();
    await held.close();
  }
}

function checkHello({ copy, record }: Job, own: BlockDevice, hello: { round: number; sectorBytes: number }): void {
  if (hello.round !== record.round) throw new Error(`it is in round ${record.round}, not ${hello.round}`);
  // A file system may use sectors as small as its first disk's. What a raw volume holds may count in them.
  const isFilesystem = copy.metadata.annotations?.[VOLUME_ANNOTATION.mode] === "Filesystem";
  if (isFilesystem ? own.sectorBytes <= hello.sectorBytes : own.sectorBytes === hello.sectorBytes) return;
  throw new Error(
    `its disk has sectors of ${own.sectorBytes} bytes, and the old one of ${hello.sectorBytes}, so the data might not open there; choose another node`,
  );
}
