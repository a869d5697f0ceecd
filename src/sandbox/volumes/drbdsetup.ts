import { appendFileSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Dump } from "./dump.ts";

// The first line of `now` tells where in `events` its dump ends, so that a reader misses and repeats nothing.
// A file `before` can bring a fault on any command. The stream ends with its reader, as it would in a container.
const SCRIPT = `#!/bin/sh
cd "\${0%/*}" || exit 1
echo "$*" >> commands
[ -f before ] && . ./before
case "$1 $2" in
  "events2 --now") exec sed 1d now ;;
  "events2 "*) { read -r offset; cat; } < now; exec tail --pid="$PPID" -c "+$offset" -f events ;;
  "show --json") exec cat show.json ;;
  "secondary --force") ;;
  *) echo "this drbdsetup is simulated" >&2; exit 1 ;;
esac
`;

/** A simulated `drbdsetup` in `folder`, which prints the lines that it is given. */
export class SimulatedDrbdsetup {
  readonly folder: string;
  #dump = new Dump();
  #bytes = 0;

  constructor(folder: string) {
    this.folder = folder;
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, "drbdsetup"), SCRIPT, { mode: 0o755 });
    for (const name of ["events", "commands"]) this.#write(name, "");
    this.show("[\n]\n");
    this.print([]);
  }

  /** With `silently`, only later dumps tell of it, as if every running stream were stuck. */
  print(lines: string[], silently = false): void {
    const text = silently ? "" : lines.map((line) => `${line}\n`).join("");
    for (const line of lines) this.#dump.add(line);
    this.#bytes += Buffer.byteLength(text);
    appendFileSync(join(this.folder, "events"), text);
    this.#write("now", `${this.#bytes + 1}\n${this.#dump.lines().join("\n")}\n`);
  }

  show(json: string): void {
    this.#write("show.json", json);
  }

  /** Forgets all resources. Stop its readers first. */
  reboot(): void {
    this.#dump = new Dump();
    this.print([]);
  }

  /** The arguments of each run so far. */
  commands(): string[] {
    return readFileSync(join(this.folder, "commands"), "utf8").split("\n").slice(0, -1);
  }

  #write(name: string, text: string): void {
    writeFileSync(join(this.folder, `${name}.new`), text);
    renameSync(join(this.folder, `${name}.new`), join(this.folder, name));
  }
}
