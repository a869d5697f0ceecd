/** What a replicated volume's record holds beyond its claim, and which pools can keep one. */
import type { Layout, VolumeRecord } from "../../api/volume-record.ts";
import { compareText } from "../../kube/model/object.ts";
import type { PersistentVolume } from "../../kube/model/types.generated.ts";
import type {
  LinstorPool,
  LinstorResource,
  Properties,
  ResourceDefinition,
  ResourceGroup,
} from "../../linstor/model/objects.ts";
import { isSecretKey, POOL_BACKEND } from "../../linstor/model/properties.ts";
import { QUORUM } from "../../linstor/model/quorum.ts";
import { recordIn } from "../../linstor/model/replica-record.ts";
import { CSI_DRIVER } from "../../render/names.ts";
import { withDemotion } from "../integrity/demotion.ts";

/** On a resource definition until its replicas are back, and have found out which is the newest. */
export const RECOVERING = "Aux/zea.piraeus.io/recovering/v1";
/** The generation that a new thin replica starts with. With another, DRBD would take its data for unrelated. */
export const FIRST_GENERATION = "DrbdCurrentGi";

const SETTINGS =
  /^(DrbdOptions\/|FileSystem\/|StorDriver\/|sys\/fs\/|Linstor\/Drbd\/|Autoplacer\/|Aux\/csi[.-]|BalanceResources|(DrbdCurrentGi|PeerSlotsNewResource|PrefNic)$)/;
/** These say how things stand at the moment. */
const PASSING = /\/(auto-verify-alg|SkipDisk|allow-two-primaries|InitialUptoDateOn)$/;

function settingsIn(properties: Properties = {}, without: (string | false)[] = []): Properties {
  const isKept = (key: string): boolean =>
    SETTINGS.test(key) && !PASSING.test(key) && !isSecretKey(key) && !without.includes(key);
  return Object.fromEntries(Object.entries(properties).filter(([key]) => isKept(key)));
}

export const hasDisk = ({ flags }: LinstorResource): boolean =>
  !flags.some((flag) => ["DISKLESS", "DELETE", "DRBD_DELETE"].includes(flag));

export const lvNameOf = (resource: string, volume = 0): string => `${resource}_${String(volume).padStart(5, "0")}`;

/** The resource of an LV that is named as LINSTOR names a volume, and not a snapshot or DRBD's metadata. */
export const resourceOfLv = (name: string): string | undefined => /^(?!.*_\d{5}_)([\w-]+)_\d{5}$/.exec(name)?.[1];

export type Store = "lvm" | "zfs" | "file";
/** `backend` is as a storage pool names it: `GROUP`, `GROUP/THIN_POOL`, a dataset or a directory. */
export type Place = { store: Store; backend: string };

export const placeKey = ({ store, backend }: Place): string => `${store} ${backend}`;

const STORES: Record<string, Store> = {
  LVM: "lvm",
  LVM_THIN: "lvm",
  ZFS: "zfs",
  ZFS_THIN: "zfs",
  FILE: "file",
  FILE_THIN: "file",
};

/** Undefined for a kind of pool that Zea does not make. And for a shared one, whose metadata only LINSTOR may write. */
export function placeOfRecords(pool: LinstorPool): Place | undefined {
  const isShared = pool.free_space_mgr_name?.includes(";") === false || pool.external_locking;
  const [store, backend] = [STORES[pool.provider_kind], pool.props[POOL_BACKEND]?.replace(/(?<=[^/])\/$/, "")];
  // A program would take any other directory for an option.
  const isSafe = store !== "file" || backend?.startsWith("/");
  return store && backend && isSafe && !isShared ? { store, backend } : undefined;
}

export type Placed = { definition: ResourceDefinition; group: ResourceGroup; resources: LinstorResource[] };

/** Undefined while the volume is being resized, recovered or deleted. */
export function layoutOf({ definition, group, resources }: Placed): Layout | undefined {
  const { name, flags, props, layer_data = [], volume_definitions: volumes } = definition;
  const [volume] = volumes;
  const isResizing = volumes.some((one) => one.flags?.some((flag) => flag.includes("RESIZE")));
  if (!volume || isResizing || RECOVERING in props || flags.includes("DELETE")) return undefined;
  return {
    resource: name,
    layers: layer_data.map(({ type }) => type),
    volumes: volumes.length,
    sizeKib: volume.size_kib,
    // LINSTOR and Zea set these again by themselves. Once given by hand, they would stay for good.
    properties: settingsIn(withDemotion(props), [
      props["Internal/Drbd/QuorumSetBy"] !== "user" && QUORUM,
      Boolean(recordIn(props).paused) && "BalanceResourcesEnabled",
    ]),
    volumeProperties: settingsIn(volume.props),
    group: { name: group.name, properties: settingsIn(group.props), filter: group.select_filter ?? {} },
    replicas: resources
      .filter(hasDisk)
      .map(({ node_name, layer_object }) => ({ node: node_name.toLowerCase(), nodeId: layer_object?.drbd?.node_id }))
      .sort((a, b) => compareText(a.node, b.node)),
  };
}

export function withLayout(record: VolumeRecord, { spec }: PersistentVolume, layout: Layout): VolumeRecord {
  const attributes = Object.entries(spec?.csi?.volumeAttributes ?? {}).filter(([key]) => key.startsWith(CSI_DRIVER));
  const nodeAffinity = spec?.nodeAffinity?.required?.nodeSelectorTerms;
  return { ...record, attributes: Object.fromEntries(attributes), nodeAffinity, layout };
}
