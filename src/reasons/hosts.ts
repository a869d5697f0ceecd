/** What a host can lack: a kernel module, a path, LVM or a disk. */

export const OWN_MODULE = "install DRBD 9 on the host and set moduleLoader: false";

export const HOST_REASONS = {
  KubernetesTooOld: {
    meaning: "Zea does not support this version of Kubernetes.",
    message: "Kubernetes {release} is too old.",
    remedy: "Upgrade to {oldest_supported} or later.",
  },
  "Invalid.manifests": {
    meaning: "The manifests add up to an invalid satellite for a node.",
    message: "The satellite cannot be made: {detail}",
    remedy: "Correct the manifests.",
  },
  "Invalid.lvmd": { meaning: "An lvmd.yaml is invalid.", remedy: "Correct lvmd.yaml." },
  ModuleUnsafe: {
    meaning: "The loaded DRBD module has a known fault.",
    message: "{detail}.",
    remedy:
      "Give the loader such an image, as by default. Then reboot the node, or drain it under spec.moduleUpgrade: WhenCordoned.",
  },
  "ModuleUnsafe.host": {
    meaning: "The host loads that module itself.",
    message: "{detail}.",
    remedy: "Upgrade the host's module, and reboot.",
  },
  ModuleTooOld: {
    meaning: "The host has loaded DRBD 8.",
    message: "DRBD {version} is loaded, and LINSTOR needs 9 or later.",
    remedy: "Unload it with `rmmod drbd`, and keep the host from loading it at boot.",
  },
  ModuleHasHelper: {
    meaning: "DRBD is loaded with a usermode helper.",
    message: "DRBD is loaded with the usermode helper {helper}.",
    remedy: "Put `options drbd usermode_helper=disabled` into /etc/modprobe.d/drbd.conf, and reboot.",
  },
  ModuleNotLoaded: {
    meaning: "DRBD is not loaded, and the node has no loader.",
    message: "DRBD is not loaded, and this node has no module loader.",
    remedy:
      "Have the host load drbd 9 with usermode_helper=disabled, and drbd_transport_tcp. On Talos that takes the siderolabs/drbd extension.",
  },
  "ModuleNotLoaded.disabled": {
    meaning: "The host has set kernel.modules_disabled.",
    message: "The kernel loads no more modules: kernel.modules_disabled is 1.",
    remedy: "Load DRBD at boot before that is set, and set moduleLoader: false.",
  },
  "ModuleNotLoaded.other": {
    meaning: "A module that a pool needs is not loaded.",
    message: "The kernel module {module} is not loaded.",
    remedy: "Run `modprobe {module}`, and list it in /etc/modules-load.d.",
  },
  ModuleMissing: {
    meaning: "The kernel lacks a module that a pool needs.",
    message: "The kernel has no module {module}.",
    remedy: "Install it, or choose another type of pool.",
  },
  ModuleUnsigned: {
    meaning: "The kernel takes only signed modules.",
    message: "{cause}: it will refuse the unsigned DRBD module that the loader builds.",
    remedy: `Give the loader an enrolled key to sign with (LB_SIGN), turn {enforcement} off, or ${OWN_MODULE}.`,
  },
  HeadersMissing: {
    meaning: "The loader cannot build DRBD without the kernel's headers.",
    message: "The headers of kernel {release} are missing, so DRBD cannot be built.",
    remedy: `Install linux-headers-{release} or kernel-devel-{release}, or ${OWN_MODULE}.`,
  },
  "HeadersMissing.loaded": {
    meaning: "DRBD is loaded now, but cannot be built after a reboot.",
    message: "DRBD is loaded, but without the kernel's headers the loader cannot build it after a reboot.",
    remedy: `Install the headers of kernel {release}, or ${OWN_MODULE}.`,
  },
  HostPathMissing: {
    meaning: "A pod mounts a path that the host lacks.",
    message: "{path} does not exist, so the pod that mounts it cannot start.",
    remedy: "Create or mount it, or name another path.",
  },
  "HostPathMissing.headers": {
    meaning: "The path is for the kernel's headers.",
    message: "{path} does not exist, so the pod that mounts it cannot start.",
    remedy: `Install the kernel's headers, or ${OWN_MODULE}.`,
  },
  "HostPathMissing.systemd": {
    meaning: "The path belongs to systemd.",
    message: "{path} does not exist, so the pod that mounts it cannot start.",
    remedy: "If the node has no systemd, set systemd: false in a LinstorSatelliteConfiguration.",
  },
  LvmMissing: {
    meaning: "The host has no lvm program.",
    message: "The host has no lvm program.",
    remedy: "Install lvm2, or set local.node.lvmMode to image.",
  },
  "BackendMissing.pool": {
    meaning: "A new pool names a volume group that does not exist.",
    message: "Pool {name} needs the volume group {group}, which does not exist.",
    remedy: "Create it, or name blank devices in the pool's source.hostDevices.",
  },
  "BackendMissing.deviceClass": {
    meaning: "A device class names a volume group that does not exist.",
    message: "Device class {name} needs the volume group {group}, which does not exist.",
    remedy: "Create it with vgcreate, unless the node is meant to go without this class.",
  },
  DeviceMissing: {
    meaning: "A pool names a device that the node lacks.",
    message: "{device} does not exist.",
    remedy: "Correct the path, narrow the configuration's nodeSelector, or set source.optionalDevices.",
  },
  "DeviceMissing.all": {
    meaning: "None of a pool's optional devices exists.",
    message: "No device of pool {name} exists.",
    remedy: "Check the paths.",
  },
  "DeviceMissing.notBlock": {
    meaning: "The path is not a block device.",
    message: "{device} is not a block device.",
    remedy: "Correct the path.",
  },
  DeviceListedTwice: {
    meaning: "Two pools name the same device.",
    message: "{device} is the same device as {other}.",
    remedy: "Name it once.",
  },
  DeviceInUse: {
    meaning: "A device holds data, so Zea does not format it.",
    message: "{device} is not blank: {holds}. Zea will not format it.",
    remedy: "Name another device or, if its data can go, erase it with wipefs on the node.",
  },
  "DeviceInUse.zfs": {
    meaning: "The device is meant for a ZFS pool.",
    message: "{device} is not blank: {holds}. Zea will not format it.",
    remedy:
      "That is fine if it is part of the zpool {zpool}. Otherwise name another device or, if its data can go, erase it with wipefs on the node.",
  },
} as const;
