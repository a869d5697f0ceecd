import type { PersistentVolume } from "../kube/model/types.generated.ts";

/** The names that local volumes go by. A PersistentVolume's driver cannot change, so the legacy one stays for good. */
export const LOCAL_DRIVER = "topolvm.io";
export const LEGACY_LOCAL_DRIVER = "topolvm.cybozu.com";
export const LOCAL_DRIVERS = [LOCAL_DRIVER, LEGACY_LOCAL_DRIVER] as const;
export type LocalDriver = (typeof LOCAL_DRIVERS)[number];

export function isLocalDriver(name: string | undefined): name is LocalDriver {
  return LOCAL_DRIVERS.some((driver) => driver === name);
}

export type LocalNames = {
  /** The CSI driver, and the API group of LogicalVolume. */
  driver: LocalDriver;
  /** StorageClass parameters. */
  deviceClass: string;
  optionClass: string;
  /** The topology key and Node label. Its value is the Node's name. */
  topology: string;
  /** With a class's name after it, the Node annotation of its free bytes. */
  capacityPrefix: string;
  /** The Node annotation that holds a `StorageReport`. */
  report: string;
  nodeFinalizer: string;
  volumeFinalizer: string;
  /** On a LogicalVolume, it makes the node leave the object alone. */
  pendingDeletion: string;
};

export function localNames(driver: LocalDriver): LocalNames {
  return {
    driver,
    deviceClass: `${driver}/device-class`,
    optionClass: `${driver}/lvcreate-option-class`,
    topology: `topology.${driver}/node`,
    capacityPrefix: `capacity.${driver}/`,
    report: `zea.piraeus.io/${driver}`,
    nodeFinalizer: `${driver}/node`,
    volumeFinalizer: `${driver}/logicalvolume`,
    pendingDeletion: `${driver}/pendingdeletion`,
  };
}

/** The node of a local volume. */
export function homeOf({ spec }: Pick<PersistentVolume, "spec">): string | undefined {
  const driver = spec?.csi?.driver;
  if (!isLocalDriver(driver)) return undefined;
  const { topology } = localNames(driver);
  return spec?.nodeAffinity?.required?.nodeSelectorTerms
    .flatMap(({ matchExpressions = [] }) => matchExpressions)
    .find(({ key, operator }) => key === topology && operator === "In")?.values?.[0];
}

/** Volumes are named after a UID. Anything else in a volume group is somebody else's, and is never touched. */
export function isVolumeId(name: string): boolean {
  return /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(name);
}
