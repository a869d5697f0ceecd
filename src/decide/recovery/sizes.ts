/** The size that LINSTOR gives each disk of a volume, whether it makes the disk or finds it. */

/** DRBD's superblock, and the activity log that LINSTOR asks for. */
const FIXED_KIB = 4 + 32;
const BLOCK_KIB = 4;
/** A peer's bitmap is made of 8-byte words, and has a bit for each block. */
const WORD = { bytes: 8, coversKib: 64 * BLOCK_KIB };

const roundUp = (value: number, unit: number): number => Math.ceil(value / unit) * unit;
const gcd = (a: number, b: number): number => (b === 0 ? a : gcd(b, a % b));

/** The bitmaps cover the whole disk, and so themselves too. */
function withMetadataKib(dataKib: number, peerSlots: number): number {
  const base = roundUp(dataKib, BLOCK_KIB) + FIXED_KIB;
  for (let total = base; ; ) {
    const bitmapBytes = Math.ceil(total / WORD.coversKib) * WORD.bytes * peerSlots;
    const next = base + roundUp(bitmapBytes / 1024, BLOCK_KIB);
    if (next === total) return total;
    total = next;
  }
}

/** `peerSlots` is undefined without DRBD. `unitsKib` are the allocation units of the pools of all its replicas. */
export function diskBytesFor(sizeKib: number, peerSlots: number | undefined, unitsKib: number[]): number {
  const unit = unitsKib.reduce((a, b) => (a * b) / gcd(a, b), 1);
  return roundUp(peerSlots === undefined ? sizeKib : withMetadataKib(sizeKib, peerSlots), unit) * 1024;
}
