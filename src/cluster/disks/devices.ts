import * as z from "zod";
import type { Device, WantedPool } from "../../decide/pools/pools.ts";
import type { ExecResult } from "../../kube/streams.ts";

/** Runs a program on a node, in one of Zea's containers. */
export type Run = (command: string[]) => Promise<ExecResult>;

const LISTINGS = {
  groups: ["vgs", "--noheadings", "--options", "vg_name"],
  volumes: ["lvs", "--noheadings", "--separator", "/", "--options", "vg_name,lv_name"],
  datasets: ["zfs", "list", "-H", "-o", "name"],
  snapshots: ["zfs", "list", "-H", "-o", "name", "-t", "snapshot"],
};

const blockDevice = z.object({
  name: z.string(),
  mountpoint: z.string().nullish(),
  children: z.array(z.object({ name: z.string() })).default([]),
});
const lsblkAnswer = z.object({ blockdevices: z.tuple([blockDevice], blockDevice) });
const wipefsAnswer = z.object({ signatures: z.array(z.object({ type: z.string(), uuid: z.string().nullish() })) });

/** A probe that fails has found nothing out, and must never read as "absent" or "blank". */
export async function output(run: Run, command: string[]): Promise<string> {
  const { code, stdout, stderr } = await run(command);
  if (code !== 0) throw new Error(`\`${command.join(" ")}\` exited with ${code}: ${stderr.trim().slice(0, 500)}`);
  return stdout;
}

export function parse<T>(schema: z.ZodType<T>, text: string, program: string): T {
  try {
    return schema.parse(JSON.parse(text));
  } catch (cause) {
    throw new Error(`${program} printed something that Zea cannot read: ${text.slice(0, 200)}`, { cause });
  }
}

export async function isListed(run: Run, listing: keyof typeof LISTINGS, name: string): Promise<boolean> {
  return (await output(run, LISTINGS[listing])).split("\n").some((line) => line.trim() === name);
}

/** Validation has made sure that `path` starts with `/dev/`, so no program takes it for an option. */
export async function probeDevice(run: Run, path: string): Promise<Device> {
  const exists = await run(["test", "-b", path]);
  if (exists.code === 1) return { path, found: "nothing" };
  if (exists.code !== 0) throw new Error(`\`test -b ${path}\` exited with ${exists.code}: ${exists.stderr.trim()}`);

  // Plain dm-crypt and DRBD with outside metadata leave no signature, but show as devices on top.
  const tree = await output(run, ["lsblk", "--json", "--paths", "--output", "NAME,TYPE,MOUNTPOINT", path]);
  const [{ name, mountpoint, children }] = parse(lsblkAnswer, tree, "lsblk").blockdevices;
  const found = await output(run, ["wipefs", "--no-act", "--json", path]);
  // Older releases print nothing at all for a blank device.
  const signatures = found.trim() === "" ? [] : parse(wipefsAnswer, found, "wipefs").signatures;
  const signs = [
    ...signatures.map(({ type }) => type),
    ...children.map((child) => `used by ${child.name}`),
    ...(mountpoint ? [`mounted at ${mountpoint}`] : []),
  ];
  const physicalVolumeUuid = signatures.find(({ type }) => type === "LVM2_member")?.uuid;
  return {
    path,
    found: "device",
    kernelName: name,
    signs: [...new Set(signs)],
    ...(children.length > 0 && { children: children.map((child) => child.name) }),
    ...(physicalVolumeUuid && { physicalVolumeUuid }),
  };
}

/** LINSTOR registers a pool whose backend is missing and then calls that an error, so this is asked first. */
export async function backendExists(run: Run, { provider, backend }: WantedPool): Promise<boolean> {
  if (provider === "FILE" || provider === "FILE_THIN") return true;
  const listing = provider === "LVM" ? "groups" : provider === "LVM_THIN" ? "volumes" : "datasets";
  return isListed(run, listing, backend);
}
