import { writeFileSync } from "node:fs";
import { join } from "node:path";

/** The feature words of each superblock: the offset, and the bits that Linux 4.18 knows. */
const KNOWN = {
  xfs: { ro_compat: [212, 0b101], incompat: [216, 0b111] },
  ext4: { compat: [1024 + 0x5c, 0x23f], incompat: [1024 + 0x60, 0x23c6], ro_compat: [1024 + 0x64, 0x277b] },
  btrfs: { compat_ro: [65_536 + 0xb4, 0b11], incompat: [65_536 + 0xbc, 0x3ff] },
};

/** The features of a file system that the oldest supported kernel lacks, given the start of its device. */
export function tooNew(type: string, head: Buffer): string[] {
  return Object.entries<number[]>(KNOWN[type]).flatMap(([word, [offset, known]]) => {
    const unknown = (type === "xfs" ? head.readUInt32BE(offset) : head.readUInt32LE(offset)) & ~known;
    return unknown ? [`${word} 0x${unknown.toString(16)}`] : [];
  });
}

/** A setting of the environment that gives mkfs.ext4 the defaults of the images' Debian, whatever this machine's are. */
export function newerExt4(directory: string): string {
  const file = join(directory, "mke2fs.conf");
  const features = "has_journal,extent,huge_file,flex_bg,metadata_csum,metadata_csum_seed,64bit,orphan_file";
  writeFileSync(file, `[fs_types]\next4 = {\nfeatures = ${features}\n}\n`);
  return `MKE2FS_CONFIG=${file}`;
}
