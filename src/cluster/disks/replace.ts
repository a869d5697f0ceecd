/** Looks at what is left of a pool on its node, and clears away what stands in the way of a new one. */
import { basename } from "node:path";
import type { PoolDescription } from "../../api/pool.ts";
import type { Backend } from "../../decide/disks/refill.ts";
import { containerOf, listPhysicalVolumes, readZpool, report } from "./backends.ts";
import { isListed, output, type Run } from "./devices.ts";

type Pool = Pick<PoolDescription, "provider" | "backend">;

const CSV = ["--noheadings", "--separator", ",", "--options"];
const GONE: Backend = { state: "gone", members: [], volumes: [] };

const whole = (members: string[], paths: string[]): Backend => ({
  state: "whole",
  members,
  volumes: paths.map((path) => ({ name: basename(path), damaged: false })),
});

export async function inspectBackend(run: Run, pool: Pool): Promise<Backend> {
  const { provider, backend } = pool;
  const group = containerOf(pool);
  if (provider.startsWith("FILE")) return whole([], (await output(run, ["ls", "-1", backend])).split("\n"));
  if (provider.startsWith("ZFS")) {
    if (!(await isListed(run, "datasets", backend))) return GONE;
    const { leaves } = readZpool(await output(run, ["zpool", "list", "-vHP", group]));
    const datasets = (await output(run, ["zfs", "list", "-H", "-o", "name"])).split("\n");
    return whole(
      leaves,
      datasets.filter((name) => name.startsWith(`${backend}/`)),
    );
  }
  // LVM calls a missing one `[unknown]`.
  const devices = (await listPhysicalVolumes(run)).flatMap(([name = "", owner]) => (owner === group ? [name] : []));
  if (devices.length === 0) return GONE;
  const members = devices.filter((name) => name.startsWith("/"));
  const rows = await report(run, ["lvs", ...CSV, "lv_name,lv_attr,pool_lv", group]);
  const volumes = rows.map(([name = "", attr = "", thinPool]) => ({ name, damaged: attr[8] === "p", thinPool }));
  if (provider === "LVM_THIN" && !volumes.some(({ name }) => name === basename(backend))) return { ...GONE, members };
  return { state: members.length < devices.length ? "partial" : "whole", members, volumes };
}

/**
 * A group's devices outlast its disks until the next reboot, and keep their names taken. This removes only devices that
 * nothing has open, and writes to no disk.
 */
export async function removeStaleDevices(run: Run, pool: Pool): Promise<void> {
  const group = containerOf(pool);
  const prefix = `${group.replaceAll("-", "--")}-`;
  for (;;) {
    const all = await report(run, ["dmsetup", "info", "--columns", ...CSV, "name,open"]);
    const own = all.filter(([name = ""]) => name.startsWith(prefix) && name[prefix.length] !== "-");
    if (own.length === 0) break;
    const closed = own.flatMap(([name = "", open]) => (open === "0" ? [name] : []));
    if (closed.length === 0) throw new Error(`${own.map(([name]) => name).join(", ")} is still open; restart the node`);
    await output(run, ["dmsetup", "remove", "--noudevsync", "--retry", ...closed]);
    // Without udev their nodes stay, and would lead to whichever device gets the number next.
    await output(run, ["rm", "-f", ...closed.map((name) => `/dev/mapper/${name}`)]);
  }
  const isLeftover = `-lname /dev/mapper/${prefix}* -o -xtype l -o -type d -empty`.split(" ");
  // It fails if udev has removed the folder already.
  await run(["find", `/dev/${group}`, "(", ...isLeftover, ")", "-delete"]);
}

/** Destroys the volume group, of which `members` are what is left. */
export async function dissolveGroup(run: Run, members: string[]): Promise<void> {
  await output(run, ["pvremove", "--force", "--force", "--yes", ...members]);
}

/** Destroys the logical volumes that lay on the missing disks, and no others. */
export async function dropMissingDisks(run: Run, pool: Pool): Promise<void> {
  await output(run, ["vgreduce", "--removemissing", "--force", containerOf(pool)]);
}
