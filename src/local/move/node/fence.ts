/** Keeps pods off a volume of a move. A fence is a file, so it holds after a reboot and without the API server. */
import { EventEmitter, once } from "node:events";
import { constants } from "node:fs";
import { type FileHandle, mkdir, open, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { isVolumeId } from "../../../api/local-names.ts";
import { sleep, systemClock } from "../../../runtime/clock.ts";
import { InTurn } from "../../../runtime/in-turn.ts";
import { flush } from "../../devices/files/copy.ts";
import { deviceNumber, mountTable } from "../../mount-table.ts";

const LIFT_WAIT_MS = 1_000;

const absent = (error: NodeJS.ErrnoException): undefined => {
  if (error.code !== "ENOENT") throw error;
};

export class Fences {
  /** Whatever mounts a volume takes its turn here. */
  readonly turns = new InTurn();
  readonly #directory: string;
  readonly #lifted = new EventEmitter().setMaxListeners(0);

  constructor(stateDirectory: string) {
    this.#directory = join(stateDirectory, "fenced-v1");
  }

  /** Once this resolves, no mount of the volume is under way, and none begins. */
  raise(id: string, persistentVolume: string): Promise<void> {
    return this.turns.run([id], async () => {
      if ((await this.persistentVolumeOf(id)) === persistentVolume) return;
      await mkdir(this.#directory, { recursive: true, mode: 0o700 });
      await writeFile(join(this.#directory, id), persistentVolume, { flush: true });
      for (const directory of [this.#directory, dirname(this.#directory)]) await flush(directory);
    });
  }

  async lift(id: string): Promise<void> {
    await rm(join(this.#directory, id), { force: true });
    this.#lifted.emit(id);
  }

  /** A pod reaches a copy just as its fence is being lifted. A refusal would make the kubelet back off. */
  async waitBriefly(id: string): Promise<void> {
    if (!isVolumeId(id)) return;
    const over = new AbortController();
    const lifted = once(this.#lifted, id, { signal: over.signal }).catch(() => {});
    try {
      if ((await this.persistentVolumeOf(id)) !== undefined)
        await Promise.race([lifted, sleep(systemClock, LIFT_WAIT_MS, over.signal)]);
    } finally {
      over.abort();
    }
  }

  /** Undefined if the volume is not fenced. */
  async persistentVolumeOf(id: string): Promise<string | undefined> {
    return isVolumeId(id) ? readFile(join(this.#directory, id), "utf8").catch(absent) : undefined;
  }

  async refusal(id: string): Promise<string | undefined> {
    if ((await this.persistentVolumeOf(id)) === undefined) return undefined;
    return `volume ${id} is moving between nodes, or has moved away; see the claim's condition Moving. If that move is over and you do want this volume, delete ${join(this.#directory, id)} on the node`;
  }

  async list(): Promise<string[]> {
    return ((await readdir(this.#directory).catch(absent)) ?? []).filter(isVolumeId);
  }
}

/** Opens a device so that nothing can mount it. Undefined while it is mounted, in any namespace, or given to a pod. */
export async function holdUnused(path: string, number: string): Promise<FileHandle | undefined> {
  for (const mount of await mountTable()) {
    const mayBeBound = mount.type.endsWith("tmpfs") && mount.root !== "/";
    if (mayBeBound && (await deviceNumber(mount.path).catch(() => undefined)) === number) return undefined;
  }
  return open(path, constants.O_RDONLY | constants.O_EXCL).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== "EBUSY") throw error;
    return undefined;
  });
}
