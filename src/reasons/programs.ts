/** What can be wrong with Zea's own programs, certificates and backups. */

export const SEE_POD = "The pod's events and log say why.";
const RENEW =
  "Renew it; Zea then restarts what uses it. With cert-manager, `kubectl describe certificate` says why it has not.";
const NO_POD = {
  meaning: "It has no pod at all.",
  message: "{what} has no pod in namespace {namespace}.",
  remedy:
    "Check that it is installed and enabled, is not scaled to 0, and tolerates the nodes' taints. If Zea runs in another namespace, give --zea-namespace.",
} as const;

export const PROGRAM_REASONS = {
  NoLinstorCluster: {
    meaning: "There is no LinstorCluster.",
    message: "There is no LinstorCluster, so nothing serves replicated volumes.",
    remedy: "Create one.",
  },
  ControllerDown: { meaning: "The LINSTOR controller does not run.", remedy: SEE_POD },
  "ControllerDown.unreachable": {
    meaning: "The LINSTOR controller does not answer.",
    remedy: "Check the controller and the way to it.",
  },
  OperatorDown: {
    meaning: "No replica of the operator leads.",
    message:
      "not running: nothing holds the Lease {lease}, so nothing is repaired, and the conditions of its objects may be out of date",
    remedy: SEE_POD,
  },
  ProvisionerDown: { meaning: "The controller that makes volumes does not run.", remedy: SEE_POD },
  "ProvisionerDown.local": {
    meaning: "No replica of the local controller leads.",
    message: "not running: nothing holds the Lease {lease}, so no local volume is made, grown or deleted",
    remedy: SEE_POD,
  },
  NodePluginDown: { meaning: "The CSI plugin does not run on the node.", remedy: SEE_POD },
  "NodePluginDown.noReport": {
    meaning: "No node reports local storage.",
    message: "No node that the claim may use has reported local storage ({names}).",
    remedy: "Run zea-local-node there.",
  },
  NfsServerDown: { meaning: "The NFS server does not run.", remedy: SEE_POD },
  FailOverAgentDown: { meaning: "The node's fail-over agent does not run.", remedy: SEE_POD },
  "ControllerDown.noPod": NO_POD,
  "ProvisionerDown.noPod": NO_POD,
  "NodePluginDown.noPod": NO_POD,
  "NfsServerDown.noPod": NO_POD,
  "FailOverAgentDown.noPod": NO_POD,
  DriverNotRegistered: {
    meaning: "The kubelet does not know the CSI driver.",
    message: "The kubelet on {node} has not registered the driver {driver}.",
    remedy: "Check that the plugin uses the kubelet's real directory, and restart it. Mounted volumes stay.",
  },
  NfsFirewallNotReady: {
    meaning: "A node cannot mount ReadWriteMany volumes, or is let in by its address alone.",
    message: "the NFS firewall on {node} does not work",
    remedy: "Read the log of the container nfs-firewall, which names the cause.",
  },
  NfsUnprotected: {
    meaning: "Any pod can mount ReadWriteMany volumes.",
    message: "any pod can mount them {detail}",
    remedy: "Let the NFS server and the CSI plugins restart with the firewall.",
  },
  CertificateUnreadable: {
    meaning: "A Secret or ConfigMap holds no readable certificate.",
    message: "{key} holds no readable certificate.",
    remedy: "Put a PEM certificate there.",
  },
  CertificateNotYetValid: {
    meaning: "A certificate is valid only from a later time.",
    message: "{key} is not valid before {time}.",
    remedy: "Check the clocks.",
  },
  CertificateExpiring: { meaning: "A certificate expires soon.", message: "{key} expires on {time}.", remedy: RENEW },
  CertificateExpired: { meaning: "A certificate has expired.", message: "{key} expired on {time}.", remedy: RENEW },
  BackupMissing: {
    meaning: "The control state has not been saved for over a week.",
    remedy: "Run `zea backup create`, or set the chart's backup.enabled.",
  },
  BackupSuspended: {
    meaning: "The backup's CronJob is suspended.",
    message: "suspended, so the control state is not being saved",
    remedy: "Resume the CronJob.",
  },
  BackupFailed: {
    meaning: "The last scheduled backup has not succeeded.",
    message: "the backup of the control state at {time} has not succeeded",
    remedy: "Read the log of its Job.",
  },
  BackupOnOwnVolume: {
    meaning: "Backups go to one of Zea's own volumes.",
    message:
      "saves the control state on Zea's own volume {claim}, which would be lost with the control plane; save it to S3 or to other storage",
    remedy: "Save them to S3 or to other storage.",
  },
} as const;
