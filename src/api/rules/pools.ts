import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { checkSelector } from "../disks.ts";
import { describePool, type PoolType, poolTypes, type StoragePool, typesOf } from "../pool.ts";
import { asWarning, error, isError, type Path, type Problem, quote, warning } from "../problem.ts";
import { checkInterfaceName } from "./networks.ts";
import { checkNodeProperties, checkTemplateSizes } from "./properties.ts";

const pathOf = (index: number): Path => ["spec", "storagePools", index];

export function* checkPools(pools: StoragePool[] = []): Iterable<Problem> {
  const names = new Set<string>();
  const deviceUsers = new Map<string, string>();
  const backends = pools.map(backendUse);
  for (const [index, pool] of pools.entries()) {
    const path = pathOf(index);
    yield* checkPool(pool, path);
    if (names.has(pool.name)) {
      yield warning([...path, "name"], `this pool replaces the earlier ${quote(pool.name)}`, "rename or remove one");
    }
    names.add(pool.name);
    yield* checkBackendUse(pool, backends[index], backends.slice(0, index), path);
    for (const [position, device] of (pool.source?.hostDevices ?? []).entries()) {
      const user = deviceUsers.get(device);
      if (user !== undefined) {
        yield error(
          [...path, "source", "hostDevices", position],
          `${quote(device)} is already a device of the pool ${quote(user)}`,
          "list each device once",
        );
      }
      deviceUsers.set(device, pool.name);
    }
  }
}

type BackendUse = { name: string; family: string; backend: string; group: string | undefined };

function backendUse(pool: StoragePool): BackendUse | undefined {
  if (typesOf(pool).length !== 1) return undefined;
  const { provider, backend } = describePool(pool);
  return { name: pool.name, family: provider.replace("_THIN", ""), backend, group: backend.split("/")[0] };
}

/** Warnings only: each of these works if the storage has been made on the node beforehand. */
function* checkBackendUse(
  pool: StoragePool,
  own: BackendUse | undefined,
  earlier: (BackendUse | undefined)[],
  path: Path,
): Iterable<Problem> {
  if (!own) return;
  const { family, backend } = own;
  const sharing = (part: "backend" | "group"): BackendUse | undefined =>
    earlier.find((one) => one?.family === family && one.name !== own.name && one[part] === own[part]);

  const twin = sharing("backend");
  const groupMate = pool.lvmThinPool && pool.source && sharing("group");
  if (twin) {
    const message = `the pool ${quote(twin.name)} uses ${quote(backend)} too, so LINSTOR counts its space twice`;
    yield warning(path, message, "give each pool storage of its own");
  } else if (groupMate) {
    const message = `only one pool can be made from devices in the volume group that ${quote(groupMate.name)} uses too`;
    yield warning([...path, "source"], message, "give each its own volumeGroup, or create the thin pool yourself");
  }
  if (pool.source && family === "ZFS" && backend.includes("/")) {
    const message = `${quote(backend)} is a dataset, which cannot be made from devices`;
    yield warning([...path, "source"], message, "create it on the node, or name a whole ZFS pool");
  }
}

function* checkPool(pool: StoragePool, path: Path): Iterable<Problem> {
  if (!/^[A-Za-z0-9][\w-]{1,46}[A-Za-z0-9]$/.test(pool.name)) {
    yield error(
      [...path, "name"],
      `${quote(pool.name)} is not a valid pool name`,
      "use 3 to 48 letters, digits, '-' and '_', with a letter or digit at each end",
    );
  }
  const types = typesOf(pool);
  if (types.length === 0) {
    yield error(
      path,
      `the pool ${quote(pool.name)} has no type`,
      `set exactly one of ${poolTypes.join(", ")}; for the defaults write it like "lvmThinPool: {}", as a key with nothing after it counts as unset`,
    );
  } else if (types.length > 1) {
    yield error(path, `the pool ${quote(pool.name)} has the types ${types.join(" and ")}`, "keep exactly one");
  }
  for (const type of types) yield* checkBackend(pool, type, [...path, type]);
  yield* checkSharing(pool, [...path, "lvmPool"]);
  yield* checkSource(pool, [...path, "source"]);
  yield* checkInterfaceName(pool.preferredInterface, [...path, "preferredInterface"]);
  if (pool.preferredInterface && pool.properties?.some(({ name }) => name === "PrefNic")) {
    yield error([...path, "preferredInterface"], "the property PrefNic sets the same", "keep one of the two");
  }
  yield* checkTemplateSizes(pool.properties, [...path, "properties"]);
  // Piraeus accepts anything here, so a refusal would stop manifests that work today.
  yield* Array.from(checkNodeProperties(pool.properties, [...path, "properties"]), asWarning);
}

function* checkBackend(pool: StoragePool, type: PoolType, path: Path): Iterable<Problem> {
  for (const [field, value] of Object.entries(pool[type] ?? {})) {
    if (typeof value !== "string" || value === "") continue;
    if ((field === "volumeGroup" || field === "thinPool") && !/^[\w.+-]+$/.test(value)) {
      yield error([...path, field], `${quote(value)} is not an LVM name`, "use letters, digits, '-' and '_'");
    } else if (field !== "sharedSpace" && !/^[\w/-]+$/.test(value)) {
      // No error, since the pool may have been registered in another way.
      const remedy = "use only letters, digits, '-', '_' and, in a path, '/'";
      yield warning([...path, field], `LINSTOR refuses to register a pool on ${quote(value)}`, remedy);
    }
    if (field === "directory") yield* checkHostPath(value, "/", [...path, field]);
  }
  if (pool.source) return;
  for (const [field, list] of createArguments(pool, type)) {
    if (list.length > 0) {
      yield warning([...path, field], "these arguments have no effect without source", "add source, or remove them");
    }
  }
}

function createArguments(pool: StoragePool, type: PoolType): Map<string, unknown[]> {
  const fields: [string, unknown][] = Object.entries(pool[type] ?? {});
  return new Map(fields.flatMap(([field, value]) => (Array.isArray(value) ? [[field, value]] : [])));
}

export function* checkHostPath(value: string, root: string, path: Path): Iterable<Problem> {
  const normal = posix.normalize(value).replace(/(?<=.)\/$/, "");
  if (!normal.startsWith(root)) {
    yield error(path, `${quote(value)} is not a path under ${root}`, `write the full path, starting with ${root}`);
  } else if (normal !== value) {
    yield error(path, `${quote(value)} is not in its shortest form`, `write ${quote(normal)}`);
  }
}

function* checkSharing({ lvmPool, source }: StoragePool, path: Path): Iterable<Problem> {
  const { sharedSpace, externalLocking } = lvmPool ?? {};
  if (!sharedSpace) {
    if (externalLocking) {
      yield error(
        [...path, "externalLocking"],
        "only a shared pool is locked",
        "set sharedSpace, or remove this field",
      );
    }
    return;
  }
  if (!/^\w[\w.-]{0,47}$/.test(sharedSpace) || !/[A-Za-z]/.test(sharedSpace)) {
    yield error(
      [...path, "sharedSpace"],
      `${quote(sharedSpace)} is not a valid name`,
      "use up to 48 letters, digits, '.', '-' and '_', with at least one letter and no '.' or '-' first",
    );
  }
  if (source) {
    yield error(
      [...path, "sharedSpace"],
      "a shared pool cannot have a source, as every node would format the same devices",
      "create the volume group yourself and remove source",
    );
  }
}

function* checkSource({ source, filePool, fileThinPool }: StoragePool, path: Path): Iterable<Problem> {
  if (!source) return;
  if (filePool || fileThinPool) {
    yield error(path, "a file pool cannot be made from devices", "remove source, and mount the device at directory");
  } else if (!source.hostDevices && !source.selector) {
    yield error(
      [...path, "hostDevices"],
      "the source names no devices",
      "list them, give a selector, or remove source",
    );
  } else if (source.hostDevices && source.selector) {
    yield error([...path, "selector"], "the source has hostDevices too", "keep one of the two");
  }
  if (source.selector) yield* checkSelector(source.selector, [...path, "selector"]);
  for (const [index, device] of (source.hostDevices ?? []).entries()) {
    yield* checkHostPath(device, "/dev/", [...path, "hostDevices", index]);
  }
}

/** A pool cannot move with its volumes, so an update may not point its name at other storage. */
export function* checkPoolChanges(pools: StoragePool[] = [], previous: StoragePool[] = []): Iterable<Problem> {
  // The operator does not act on an invalid pool, so mending it may change anything.
  const invalid = new Set([...checkPools(previous)].filter(isError).map(({ path: [, , index] }) => index));
  const before = new Map(previous.map((pool, index) => [pool.name, invalid.has(index) ? undefined : pool]));
  const effective = new Map(pools.map((pool, index) => [pool.name, { pool, path: pathOf(index) }]));
  for (const { pool, path } of effective.values()) {
    const old = before.get(pool.name);
    const [type, otherType] = typesOf(pool);
    if (!old || !type || otherType) continue;
    yield* checkBackendChange(pool, old, type, [...path, type]);
    yield* checkDeviceChange(pool, old, [...path, "source", "hostDevices"]);
  }
}

function* checkBackendChange(pool: StoragePool, old: StoragePool, type: PoolType, path: Path): Iterable<Problem> {
  const [now, then] = [describePool(pool), describePool(old)];
  const refuse = (at: Path, what: string, from: unknown, to: unknown): Problem =>
    error(
      at,
      `${what} of the pool ${quote(pool.name)} cannot change from ${quote(String(from))} to ${quote(String(to))}`,
      "add a pool with another name, or remove this one while it holds no volumes and then add it again",
    );
  if (now.provider !== then.provider) {
    yield refuse(path, "the type", typesOf(old)[0], type);
    return;
  }
  if (now.backend !== then.backend) {
    const field = changedBackendField(type, now.backend, then.backend);
    yield refuse([...path, field], "the storage", then.backend, now.backend);
  }
  if (now.sharedSpace !== then.sharedSpace) {
    yield refuse([...path, "sharedSpace"], "the shared space", then.sharedSpace ?? "", now.sharedSpace ?? "");
  }
  if (now.externalLocking !== then.externalLocking) {
    yield refuse([...path, "externalLocking"], "external locking", !now.externalLocking, !then.externalLocking);
  }

  const [lists, oldLists] = [createArguments(pool, type), createArguments(old, type)];
  for (const field of new Set([...lists.keys(), ...oldLists.keys()])) {
    if (!isDeepStrictEqual(lists.get(field) ?? [], oldLists.get(field) ?? [])) {
      yield warning([...path, field], "changed arguments do not alter a pool that exists", "change it on the node");
    }
  }
}

function changedBackendField(type: PoolType, backend: string, old: string): string {
  if (type === "lvmThinPool") return posix.basename(backend) === posix.basename(old) ? "volumeGroup" : "thinPool";
  if (type === "lvmPool") return "volumeGroup";
  return type === "filePool" || type === "fileThinPool" ? "directory" : "zPool";
}

function* checkDeviceChange(pool: StoragePool, old: StoragePool, path: Path): Iterable<Problem> {
  const [devices, oldDevices] = [pool.source?.hostDevices, old.source?.hostDevices];
  if (!devices || !oldDevices) return;
  const listed = new Set(devices);
  const dropped = oldDevices.find((device) => !listed.has(device));
  if (dropped !== undefined) {
    yield error(
      path,
      `${quote(dropped)} cannot be taken out of the pool ${quote(pool.name)}, whose volumes may lie on it`,
      "if the list was wrong, remove source, apply, and add it again; a pool that exists is left as it is",
    );
  }
}
