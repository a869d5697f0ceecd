/** Why a condition of Zea's objects is not met. The controller that sets the condition supplies the details. */
import { SEE_POD } from "./programs.ts";

export const CONDITION_REASONS = {
  Invalid: {
    meaning: "The object's spec is invalid, so Zea changes nothing.",
    remedy: "Correct the field that the message names.",
  },
  PatchFailed: {
    meaning: "A patch or podTemplate cannot be applied.",
    remedy: "Correct the patch. `zea plan` shows its effect.",
  },
  DeletedByPatch: {
    meaning: "A patch deletes the node's satellite.",
    remedy: "Remove the patch if the node should have one.",
  },
  ApplyFailed: {
    meaning: "The API server has refused an object.",
    remedy: "Fix what the message says. It is tried again.",
  },
  IncompatibleVersions: {
    meaning: "The chosen images do not work together.",
    remedy: "Choose the versions that the message names.",
  },
  UpgradeWaiting: { meaning: "An upgrade waits until it is safe.", remedy: "Fix what the message names, or wait." },
  AnotherCluster: { meaning: "There is an older LinstorCluster.", remedy: "Delete one of the two." },
  NoCluster: {
    meaning: "The object's LinstorCluster does not exist.",
    remedy: "Create it, or correct spec.clusterRef.",
  },
  NoSatellites: {
    meaning: "No node has a satellite.",
    remedy: "Widen the LinstorCluster's nodeSelector, nodeAffinity or tolerations.",
  },
  SatelliteNotReady: { meaning: "One or more satellites are not ready.", remedy: "Run `zea why node` on each." },
  WorkloadNotReady: { meaning: "One of Zea's Deployments or DaemonSets lacks pods.", remedy: SEE_POD },
  PodNotReady: { meaning: "The pod of the satellite or the controller is not ready.", remedy: SEE_POD },
  ControllerUnreachable: {
    meaning: "The operator gets no answer from LINSTOR.",
    remedy: "Check the controller and the way to it.",
  },
  ModuleLoaderFailed: {
    meaning: "The DRBD module loader has failed.",
    remedy: "Fix the host as the message says. The loader tries again by itself.",
  },
  RestartPending: {
    meaning: "The satellite waits for its turn to restart.",
    remedy: "Wait. `zea status` says what the rollout waits for.",
  },
  HostNetworkHeld: {
    meaning: "The satellite stays on the host's network, because leaving it takes a reboot.",
    remedy: "Follow the steps in the message.",
  },
  RebootRequired: {
    meaning: "The satellite has left the host's network.",
    remedy: "Reboot the node, then uncordon it.",
  },
  NotRegistered: {
    meaning: "LINSTOR does not know the node yet.",
    remedy: "Fix what the message says. It is tried again.",
  },
  NotConnected: {
    meaning: "LINSTOR is not connected to the satellite.",
    remedy: "Check that the controller can reach it.",
  },
  WrongMachine: {
    meaning: "Another node's satellite answers at this address.",
    remedy: "Wait. The operator has LINSTOR connect again.",
  },
  Evicted: { meaning: "LINSTOR has evicted the node.", remedy: "Take it back in with `zea node restore`." },
  NoAddress: {
    meaning: "The satellite's pod has no address in the chosen IP families.",
    remedy: "Correct ipFamilies.",
  },
  AddressMissing: {
    meaning: "No address fits one of the node's network interfaces.",
    remedy: "Correct networkInterfaces, or give the node such an address.",
  },
  InterfaceMissing: {
    meaning: "A pool or path names an interface that the node lacks.",
    remedy: "Declare it in networkInterfaces.",
  },
  InterfaceInUse: {
    meaning: "An interface is no longer declared, but is still used.",
    remedy: "Change what uses it, or declare it again.",
  },
  BackendMissing: {
    meaning: "The pool's volume group or zpool does not exist.",
    remedy: "Bring back its disks, or follow the message.",
  },
  DeviceUnchecked: {
    meaning: "A device could not be checked for data, so it is not formatted.",
    remedy: "Check that the satellite's pod runs. It is tried again.",
  },
  NoDiskSelected: {
    meaning: "A pool's selector takes no disk of the node.",
    remedy: "`zea node disks` says why not. Correct the selector, or narrow the configuration's nodeSelector.",
  },
  Refilling: {
    meaning: "A pool is on new disks, and its replicas are being copied back.",
    remedy: "Wait. `zea node replace-disk` shows how far it is.",
  },
  RefillWaiting: {
    meaning: "An empty replica is not connected to one that is known to have the data.",
    remedy: "Bring back the node with the good replica. If there is none, restore a backup into a new claim.",
  },
  ReplacementBlocked: {
    meaning: "A pool cannot be taken onto new disks yet.",
    remedy: "Follow the message. The operator tries again by itself.",
  },
  DeviceRemoval: {
    meaning: "A device was taken off a pool's list. Zea never shrinks a pool.",
    remedy: "Put it back, or follow the message.",
  },
  WouldLoseRedundancy: {
    meaning: "A single disk would be added to a redundant zpool.",
    remedy: "Add the disks by hand, with `zpool add` or `zpool attach`.",
  },
  PoolConflict: {
    meaning: "LINSTOR has a pool of this name with other settings.",
    remedy: "Restore the settings, or give the new pool another name.",
  },
  PoolInUse: {
    meaning: "A pool is no longer configured, but cannot be removed.",
    remedy: "Move its volumes away, or configure it again.",
  },
  "NoCapacity.pool": {
    meaning: "LINSTOR reports no capacity for a pool.",
    remedy: "Check its volume group or zpool on the node.",
  },
  NotMeasured: {
    meaning: "The satellite does not say how full its thin pools are.",
    remedy: "Check whether `lvs` or `zfs list` hangs on the node.",
  },
  NodeGone: {
    meaning: "The satellite's Node does not exist.",
    remedy: "Join the machine again, or give it up with `zea node lost`.",
  },
  Removed: { meaning: "The node was removed on request.", remedy: "Bring it back with `zea node restore`." },
  StartedByHand: {
    meaning: "Someone has started an evacuation in LINSTOR itself.",
    remedy: "Go on with `zea node evacuate`, or take it back with `zea node restore`.",
  },
  MachineUnreachable: {
    meaning: "The operator cannot reach the node's Machine in Cluster API.",
    remedy: "Check the kubeconfig and the rights that it has for Cluster API.",
  },
  VolumesAttached: {
    meaning: "The LinstorCluster is deleted, but volumes are still attached.",
    remedy: "Stop the pods that use them.",
  },
  AuthorityLost: {
    meaning: "The CA that signed LINSTOR's certificates is gone.",
    remedy: "Follow the steps in the message.",
  },
  SelectorMismatch: {
    meaning: "The node does not match the LinstorCluster's nodeSelector.",
    remedy: "Label the node, or widen the selector.",
  },
  AffinityMismatch: {
    meaning: "The node does not match the LinstorCluster's nodeAffinity.",
    remedy: "Label the node, or widen the affinity.",
  },
  Tainted: {
    meaning: "The LinstorCluster does not tolerate a taint of the node.",
    remedy: "Add a toleration, or remove the taint.",
  },
  HoldsVolumes: {
    meaning: "The node should lose its satellite, but it still holds volumes.",
    remedy: "Move them away with `zea node evacuate`.",
  },
  LeftOffline: {
    meaning: "LINSTOR knows the node, but it has no satellite.",
    remedy: "Bring the node back, or give it up with `zea node lost`.",
  },
  InvalidRequest: {
    meaning: "A request to remove a node cannot be read.",
    remedy: "Correct the annotation that the message names, or remove it.",
  },
  NodeOffline: { meaning: "A removal waits, because of a node that is offline.", remedy: "Follow the message." },
  NodeAlive: {
    meaning: "A node was declared lost, but it shows signs of life.",
    remedy: "Evacuate it, or switch it off first.",
  },
  InUse: {
    meaning: "A removal waits for a volume that is in use on the node.",
    remedy: "Move its pod, for example by draining the node.",
  },
  Quorum: {
    meaning: "A removal would take a volume's quorum away.",
    remedy: "Bring the volume's other replicas back first.",
  },
  ConfirmationRequired: {
    meaning: "A removal would destroy data.",
    remedy: "Read what would be lost. Confirm it only if that data can go.",
  },
  Disabled: {
    meaning: "LINSTOR's ports are open, because spec.autoTLS.enabled is false.",
    remedy: "Remove that setting to close them.",
  },
  ExternalController: {
    meaning: "Zea does not set up TLS for an external controller.",
    remedy: "Set apiTLS and internalTLS yourself.",
  },
  TakenOver: {
    meaning: "LINSTOR's ports stay open while Piraeus's images are kept.",
    remedy: "Set spec.takeOver.upgradeImages.",
  },
  NotConfigured: {
    meaning: "A setting or a patch keeps TLS off for a port.",
    remedy: "Change what the message names.",
  },
  Waiting: { meaning: "Another step has to finish first.", remedy: "Wait, or fix what the message names." },
  InProgress: { meaning: "The work is under way.", remedy: "Wait." },
  Error: { meaning: "A request has failed.", remedy: "Fix what the message says. It is tried again." },
} as const;
