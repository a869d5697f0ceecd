/** The first block of DRBD 9's metadata, which is the last 4 KiB of a disk. It can be read while DRBD is down. */

export const SUPERBLOCK_BYTES = 4096;

export type Superblock = {
  /** Negative if the disk was never attached. */
  nodeId: number;
  /** The generation of its data. Undefined if it has never had any. */
  current: string | undefined;
  /** The generations from which its bitmaps count, and those before them. */
  bitmaps: string[];
  history: string[];
  state: "UpToDate" | "Outdated" | "Inconsistent";
  /** The other nodes that it has heard of. They count towards the quorum. */
  peerIds: number[];
  peerSlots: number;
  metadataBytes: number;
  /** LINSTOR's API can ask for no other. */
  hasUsualActivityLog: boolean;
};

const MAGIC = 0x8374026d;
const AT = {
  current: 8,
  flags: 56,
  magic: 60,
  sectors: 64,
  peerSlots: 88,
  nodeId: 92,
  logStripes: 96,
  logStripeBlocks: 100,
  peers: 112,
  history: 1136,
};
const PEER = { bytes: 32, flags: 16, bitmapIndex: 20 };
const NODE_IDS = Array.from({ length: 32 }, (_, id) => id);
const FLAG = { consistent: 1 << 0, wasUpToDate: 1 << 4 };
const PEER_FLAG = { deviceSeen: 1 << 4, exists: 1 << 16 };
const JUST_CREATED = 4n;

/** Its lowest bit says only whether the node was Primary. */
export function generationOf(uuid: bigint): string | undefined {
  const generation = uuid & ~1n;
  return generation > JUST_CREATED ? generation.toString(16).padStart(16, "0") : undefined;
}

/** Undefined if `bytes` are not one. */
export function parseSuperblock(bytes: Uint8Array): Superblock | undefined {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  if (bytes.length !== SUPERBLOCK_BYTES || view.getUint32(AT.magic) !== MAGIC) return undefined;
  const [flags, nodeId, peerSlots] = [view.getUint32(AT.flags), view.getInt32(AT.nodeId), view.getUint32(AT.peerSlots)];
  if (nodeId >= NODE_IDS.length || peerSlots < 1 || peerSlots >= NODE_IDS.length) return undefined;
  const generations = (start: number, step: number): string[] => [
    ...new Set(NODE_IDS.flatMap((id) => generationOf(view.getBigUint64(start + id * step)) ?? [])),
  ];
  const isKnown = (id: number): boolean => {
    const peer = AT.peers + id * PEER.bytes;
    const isSeen = (view.getUint32(peer + PEER.flags) & (PEER_FLAG.deviceSeen | PEER_FLAG.exists)) !== 0;
    return id !== nodeId && (isSeen || view.getInt32(peer + PEER.bitmapIndex) >= 0);
  };
  return {
    nodeId,
    current: generationOf(view.getBigUint64(AT.current)),
    bitmaps: generations(AT.peers, PEER.bytes),
    history: generations(AT.history, 8),
    state: !(flags & FLAG.consistent) ? "Inconsistent" : flags & FLAG.wasUpToDate ? "UpToDate" : "Outdated",
    peerIds: NODE_IDS.filter(isKnown),
    peerSlots,
    metadataBytes: view.getUint32(AT.sectors) * 512,
    hasUsualActivityLog: view.getUint32(AT.logStripes) === 1 && view.getUint32(AT.logStripeBlocks) === 8,
  };
}
