import { canonicalAddress } from "../../linstor/model/address.ts";
import { Disks, type DisksSpec } from "./disks.ts";
import type { ProbeResult } from "./probe-result.ts";

export interface Listening {
  addresses: readonly string[];
  /** 3366, or 3367 with `ssl`. */
  port?: number | undefined;
  ssl?: boolean | undefined;
  /** Of LINSTOR, such as 1.33.3. A satellite with none matches any controller. */
  version?: string | undefined;
}

export interface MachineSpec extends Partial<Listening> {
  /** What `uname -n` prints, and so the `NodeUname` of a node that connects to it. */
  hostname: string;
  disks?: Disks | DisksSpec | undefined;
  providers?: readonly string[];
  layers?: readonly string[];
}

export const PROVIDERS = ["DISKLESS", "LVM", "LVM_THIN", "ZFS", "ZFS_THIN", "FILE", "FILE_THIN"];

export function socketKey(address: string, port: number, ssl: boolean): string {
  return `${canonicalAddress(address)} ${port} ${ssl}`;
}

/** A host and its satellite process. It knows nothing of nodes: any node registered at its address connects to it. */
export class Machine {
  readonly hostname: string;
  readonly disks: Disks;
  readonly providers: readonly string[];
  readonly layers: readonly string[];
  /** The version of the DRBD module in the kernel, if a loader has put one there. */
  drbdVersion: string | undefined;
  /** The names of DRBD's modules in the kernel. */
  readonly modules = new Set<string>();
  /** Lets a test answer commands that are not simulated. */
  answer: ((argv: readonly string[]) => ProbeResult | undefined) | undefined;
  #storageHangs = false;
  #version: string | undefined;
  #addresses: readonly string[] = [];
  #drbdSession: number | undefined;
  #sessions = 0;
  #state: "running" | "killed" | "frozen" = "killed";
  #sockets: readonly string[] = [];
  readonly #watchers = new Set<() => void>();

  /** The satellite runs from the start if `addresses` are given. */
  constructor({ hostname, disks, providers = PROVIDERS, layers = ["DRBD", "STORAGE"], ...listening }: MachineSpec) {
    this.hostname = hostname;
    this.disks = disks instanceof Disks ? disks : new Disks(disks);
    this.providers = providers;
    this.layers = layers;
    if (listening.addresses) this.start({ ...listening, addresses: listening.addresses });
  }

  get state(): "running" | "killed" | "frozen" {
    return this.#state;
  }

  get version(): string | undefined {
    return this.#version;
  }

  /** Those at which its DRBD can be reached, in canonical form. */
  get addresses(): readonly string[] {
    return this.#addresses;
  }

  /** Changes whenever all its replicas go down, and is undefined until a satellite starts that can bring them up. */
  get drbdSession(): number | undefined {
    return this.#drbdSession;
  }

  /** Where the satellite listens, or last listened; see `socketKey`. */
  get sockets(): readonly string[] {
    return this.#sockets;
  }

  /** Starts a new satellite process in place of any that runs, as a new pod does. At the same addresses, DRBD stays connected. */
  start({ addresses, ssl = false, port = ssl ? 3367 : 3366, version }: Listening): void {
    this.kill();
    this.#version = version;
    this.#addresses = addresses.flatMap((address) => canonicalAddress(address) ?? []);
    this.#drbdSession ??= ++this.#sessions;
    this.#sockets = addresses.map((address) => socketKey(address, port, ssl));
    this.#become("running");
  }

  /** Ends the satellite alone, which the controller notices at once. DRBD runs on. */
  kill(): void {
    if (this.#state !== "killed") this.#become("killed");
  }

  /** As when a pod with a network of its own ends: the satellite goes, and DRBD runs on with no connection. */
  unplug(): void {
    this.#addresses = [];
    this.#become("killed");
  }

  /** The whole machine goes down, and comes back with `start`. */
  die(): void {
    this.#drbdSession = undefined;
    this.drbdVersion = undefined;
    this.modules.clear();
    this.unplug();
  }

  /** As the module loader does, which leaves a loaded module alone. */
  loadDrbd(version: string): void {
    this.drbdVersion ??= version;
    this.modules.add("drbd").add("drbd_transport_tcp");
  }

  /** Takes every replica down until the satellite next starts. */
  stopDrbd(): void {
    this.#drbdSession = undefined;
    this.#become(this.#state);
  }

  /** Its connections stay open and silent, as after SIGSTOP or a power cut. */
  freeze(): void {
    if (this.#state === "running") this.#become("frozen");
  }

  thaw(): void {
    if (this.#state === "frozen") this.#become("running");
  }

  get storageHangs(): boolean {
    return this.#storageHangs;
  }

  /** As when `lvs` waits for a dead disk: the satellite stays online, and says nothing of its thin pools. */
  hangStorage(hangs = true): void {
    this.#storageHangs = hangs;
    this.#become(this.#state);
  }

  /** Calls `watcher` after each change of state; the result ends that. */
  watch(watcher: () => void): () => void {
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }

  #become(state: "running" | "killed" | "frozen"): void {
    this.#state = state;
    for (const watcher of this.#watchers) watcher();
  }
}
