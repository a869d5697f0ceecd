/** What a trial's pod runs. It only reports, in its termination message, so nobody needs `exec` or logs. */

/** Every job ends by reading the file. `awaitBytes` first waits until the file system is that large. */
export type Job = { write?: boolean; awaitBytes?: number };
export type Reading = { digest: string; fileSystemBytes: number };

export const WRITTEN_MIB = 4;

// The writer hashes from the page cache, which gives the intended content. Readers bypass the cache.
const SCRIPT = `
file=$1 write=$3 least=$4
exec >"$2" 2>&1
size() { echo $(($(stat -f -c '%b * %S' "\${file%/*}"))); }
direct=iflag=direct
if [ "$write" = true ]; then
  dd if=/dev/urandom of="$file" bs=1M count=${WRITTEN_MIB} iflag=fullblock conv=fsync status=none
  sync "\${file%/*}"
  direct=
fi
while [ "$(size)" -lt "$least" ]; do sleep 0.2; done
echo "$(dd if="$file" bs=1M $direct status=none | sha256sum) $(size)"
`;

export function commandFor({ write = false, awaitBytes = 0 }: Job, file: string, report: string): string[] {
  return ["sh", "-ec", SCRIPT, "trial", file, report, String(write), String(awaitBytes)];
}

/** Undefined if the message holds anything else, such as a complaint of `dd`, whose exit code the pipe hides. */
export function readingOf(message: string): Reading | undefined {
  const [, digest, bytes] = /^([0-9a-f]{64}) +- (\d+)\n?$/.exec(message) ?? [];
  return digest ? { digest, fileSystemBytes: Number(bytes) } : undefined;
}
