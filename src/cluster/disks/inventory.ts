/** What disks a node has. Nothing here writes. */
import { basename } from "node:path";
import * as z from "zod";
import { type Disk, type DiskUser, type NodeDisks, obstacleOf } from "../../decide/disks/judge.ts";
import { foreignVolumesOn, isOwnDriver } from "../../decide/disks/volumes.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Node, PersistentVolume, VolumeAttachment } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { sharedRead } from "../../runtime/shared-read.ts";
import { output, parse, probeDevice, type Run } from "./devices.ts";

const COLUMNS = "NAME,TYPE,SIZE,ROTA,RO,RM,VENDOR,MODEL,SERIAL,WWN,TRAN,SUBSYSTEMS";
/** Without RAM disks and DRBD, since a look at a suspended DRBD device hangs. */
export const LIST_DISKS = `lsblk --json --bytes --paths --nodeps --exclude 1,147 --output ${COLUMNS}`.split(" ");
/** From /dev, because a node without udev has no /dev/disk. */
export const LIST_LINKS = [
  ..."find /dev -ignore_readdir_race -maxdepth 3 -type l -path /dev/disk/by-* -printf".split(" "),
  "%p %l\\n",
];

// Before util-linux 2.33, numbers and flags are strings.
// A device that is just going away has none. It counts as read-only and removable, so no selector takes it.
const flag = z.union([z.boolean(), z.stringbool(), z.null().transform(() => true)]);
const text = z
  .string()
  .nullable()
  .transform((one) => one?.trim() ?? "");
const texts = { name: text, type: text, vendor: text, model: text, serial: text, wwn: text, tran: text };
const row = z.object({ ...texts, subsystems: text, size: z.coerce.number(), rota: flag, ro: flag, rm: flag });

/** It opens no disk, so it also works while one hangs. */
export async function listDisks(run: Run): Promise<Disk[]> {
  const { blockdevices } = parse(z.object({ blockdevices: z.array(row) }), await output(run, LIST_DISKS), "lsblk");
  // A name that LVM or the disk's present number gives it is not stable.
  const links = [...(await output(run, LIST_LINKS)).matchAll(/^(\/dev\/disk\/by-(?:id|path)\/(?!lvm-)\S+) (\S+)$/gm)];
  return blockdevices.map(({ name, size, rota, ro, rm, tran, ...rest }) => ({
    ...rest,
    path: name,
    links: links.flatMap(([, link = "", target = ""]) => (basename(target) === basename(name) ? [link] : [])),
    sizeBytes: size,
    rotational: rota,
    readOnly: ro,
    removable: rm,
    transport: tran,
  }));
}

type Lister = Pick<KubeClient, "list">;
type Foreign = [PersistentVolume[], VolumeAttachment[]];
const readers = new WeakMap<Lister, () => Promise<Foreign>>();

/** Without Zea's own, which may be thousands. Surveys that ask at the same time share a reading that begins after. */
function foreignObjects(client: Lister): Promise<Foreign> {
  const read =
    readers.get(client) ??
    sharedRead(async (): Promise<Foreign> => {
      const attachments = await client.list(kinds.VolumeAttachment, {}, {}, ({ spec }) => !isOwnDriver(spec.attacher));
      const attached = new Set(attachments.map(({ spec }) => spec.source.persistentVolumeName));
      const keep = ({ metadata, spec }: PersistentVolume): boolean =>
        !isOwnDriver(spec?.csi?.driver) || attached.has(metadata?.name);
      return [await client.list(kinds.PersistentVolume, {}, {}, keep), attachments];
    });
  readers.set(client, read);
  return read();
}

/** All that `judgeDisk` needs. It throws if the PersistentVolumes cannot be listed. */
export async function surveyDisks(run: Run, client: Lister, node: Node, users: DiskUser[]): Promise<NodeDisks> {
  const disks = await listDisks(run);
  for (const disk of disks.filter((one) => !obstacleOf(one, disks))) {
    const device = await probeDevice(run, disk.path).catch(() => undefined);
    if (device?.found === "device") disk.signs = device.signs;
  }
  // After the disks: a VolumeAttachment is there before its disk is.
  const volumes = foreignVolumesOn(node, ...(await foreignObjects(client)));
  for (const volume of volumes.filter(({ kind }) => kind === "device"))
    volume.id = (await output(run, ["realpath", "--canonicalize-missing", volume.id])).trim();
  return { disks, users, volumes };
}
