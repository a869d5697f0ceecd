import { bytesOf, currentBytesOf, type LogicalVolume } from "../../api/logical-volume.ts";
import { Status } from "../../csi/status.ts";
import { StorageError } from "../errors.ts";
import { quantityOf } from "../protocol.ts";

/** The smallest volume by file system, or for `block`. */
export type Minimums = ReadonlyMap<string, number>;
/** Zero stands for no bound. */
export type SizeRange = { required: number; limit: number };

const SECTOR = 4096;
const DEFAULT_BYTES = 2 ** 30;

/** The size to ask a node for. It may round that up again, to its extents. */
export function sizeFor({ required, limit }: SizeRange, minimum = 0, source?: LogicalVolume): number {
  if (required < 0 || limit < 0) throw new StorageError(Status.invalidArgument, "a size cannot be negative");
  const asked = Math.ceil(Math.max(required, minimum) / SECTOR) * SECTOR;
  const size = source
    ? Math.max(asked, currentBytesOf(source))
    : asked || Math.min(DEFAULT_BYTES, Math.floor((limit || DEFAULT_BYTES) / SECTOR) * SECTOR);

  // What the source's node added by rounding does not count against a request for the same size.
  const least = source ? Math.min(bytesOf(source.spec.size), currentBytesOf(source)) : 0;
  if (required > 0 && asked < least) {
    const message = `${quantityOf(required)} is less than the source; ask for at least ${quantityOf(least)}`;
    throw new StorageError(Status.outOfRange, message);
  }
  if (size === 0 || (limit > 0 && size > limit)) {
    const message = `the smallest possible size, ${size || SECTOR} bytes, is above the limit of ${limit}`;
    throw new StorageError(source ? Status.outOfRange : Status.invalidArgument, message);
  }
  return size;
}
