import { basename } from "node:path";

/** `zea`, or `kubectl zea` when it runs as kubectl's plugin. Help and suggested commands start with it. */
export const ZEA: string = /^kubectl(_complete)?-zea\b/.test(basename(process.argv[1] ?? "")) ? "kubectl zea" : "zea";

/** A suggested command, as this user would type it. */
export function asTyped(command: string): string {
  return command.replace(/^zea /, `${ZEA} `);
}

/** The first argument with which a shell asks for completions. */
export const COMPLETE = "__complete";

/** kubectl runs a program of this name to complete the arguments of its plugin. */
export const IS_COMPLETER: boolean = basename(process.argv[1] ?? "").startsWith("kubectl_complete-");

/** Commands of the bundles `diagnose` and `why`, which read the command's name themselves. */
export const DIAGNOSES = {
  status: "show nodes, pools and volumes, trouble first",
  volumes: "list, scale, move and restore volumes, and reclaim orphans",
  schedules: "list snapshot schedules, or run one now",
  capacity: "show who uses the space, and when it runs out",
  why: "find out why a pod, claim or node is stuck",
  plan: "show what applying manifests would change",
  doctor: "check a cluster before or after install",
};

/** Commands that have a bundle of the same name. */
export const PROGRAMS = {
  ui: "open the web console, served from this machine with your own rights",
  node: "evacuate or restore a node, declare it lost, or see and replace its disks",
  backup: "save the control state to a file or S3, and restore it",
  recover: "list the volumes on the disks, and give their claims back to a new cluster",
  migrate: "take over from Piraeus or TopoLVM, or move LINSTOR's database",
  "apply-crds": "install or update the piraeus.io CRDs in a cluster",
  operator: "run the operator",
  failover: "move workloads off nodes that DRBD has lost; runs on every node",
  "nfs-firewall": "let only nodes mount ReadWriteMany volumes; runs on every node",
  "local-controller": "create, grow and delete local volumes",
  "local-node": "make and mount local volumes; runs on every storage node",
  mover: "copy one volume to or from a backup; runs in a pod of its own",
  "protect-controller": "carry out schedules, and backups and restores of volumes",
  lvmd: "serve device classes on a socket, as a host service",
  sandbox: "try Zea on this machine, with simulated nodes",
};
