/** What `drbdsetup status --json` and `get-gi` say of one resource. */
import * as z from "zod";
import { UntrustedState } from "./events.ts";

const peerDevice = z
  .object({
    volume: z.number(),
    "replication-state": z.string(),
    "out-of-sync": z.number(),
    "ov-left": z.number().default(0),
  })
  .transform((one) => ({
    volume: one.volume,
    replication: one["replication-state"],
    /** Marked in the bitmap: written while apart, or found to differ by a verification. */
    markedBytes: one["out-of-sync"] * 1024,
    /** From a running verification to the end of the device. */
    unverifiedBytes: one["ov-left"] * 512,
  }));

const connection = z
  .object({
    "peer-node-id": z.number(),
    name: z.string(),
    "connection-state": z.string(),
    "peer-role": z.string(),
    peer_devices: z.array(peerDevice),
  })
  .transform((one) => ({
    peerId: one["peer-node-id"],
    name: one.name,
    state: one["connection-state"],
    primary: one["peer-role"] === "Primary",
    devices: one.peer_devices,
  }));

const kib = z
  .number()
  .default(0)
  .transform((count) => count * 1024);

/** The counts are since the disk was attached. */
const device = z
  .object({ volume: z.number(), "disk-state": z.string(), size: kib, read: kib, written: kib })
  .transform((one) => ({
    volume: one.volume,
    disk: one["disk-state"],
    sizeBytes: one.size,
    readBytes: one.read,
    writtenBytes: one.written,
  }));

const resource = z
  .object({ "node-id": z.number(), role: z.string(), devices: z.array(device), connections: z.array(connection) })
  .transform((one) => ({
    nodeId: one["node-id"],
    primary: one.role === "Primary",
    devices: one.devices,
    links: one.connections,
  }));

export type ResourceStatus = z.output<typeof resource>;

export function parseStatus(text: string): ResourceStatus {
  try {
    return z.tuple([resource]).parse(JSON.parse(text))[0];
  } catch (cause) {
    throw new UntrustedState(`status --json printed no status of one resource: ${text.slice(0, 80)}`, { cause });
  }
}

/**
 * The data generations in `get-gi`: the current one, then some that it stems from. It is empty for a disk that never
 * had data. The lowest bit only says whether the node was Primary, and is cleared.
 */
export function parseGenerations(text: string): string[] {
  const [found] = /^([\dA-F]{16}:){4}/.exec(text) ?? [];
  if (!found) throw new UntrustedState(`get-gi printed no data generations: ${text.slice(0, 80)}`);
  const all = found.split(":", 4).map((hex) => BigInt(`0x${hex}`) & ~1n);
  const isReal = (uuid = 0n): boolean => uuid !== 0n && uuid !== 4n;
  return isReal(all[0]) ? all.filter(isReal).map((uuid) => uuid.toString(16).padStart(16, "0")) : [];
}
