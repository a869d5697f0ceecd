/** What can be wrong with a volume that exists. */

const ASK_ADMINISTRATOR =
  "Ask an administrator to run zea why on the claim. They can see the nodes and disks behind it.";

export const VOLUME_REASONS = {
  VolumeLost: {
    meaning: "LINSTOR has no replica of the volume with a disk.",
    message: "LINSTOR has no replica of {resource} with a disk.",
    remedy:
      "If LINSTOR's database was lost, restore it with zea backup. If the disks were, restore the data into a new claim.",
  },
  "VolumeLost.local": {
    meaning: "The node cannot find a local volume.",
    remedy:
      "Bring back the disk or the device class that held it. If it is gone for good, restore a backup into a new claim.",
  },
  "VolumeLost.summary": {
    meaning: "The claim's summary says that its volume is missing.",
    message: "The volume of {claim} is missing: {detail}.",
    remedy: ASK_ADMINISTRATOR,
  },
  VolumeUnavailable: {
    meaning: "The volume's I/O hangs or fails.",
    message: "unavailable, so its I/O hangs or fails",
    remedy: "Run `zea why pvc` on its claim.",
  },
  "VolumeUnavailable.summary": {
    meaning: "The claim's summary says so.",
    message: "The I/O of {claim} hangs or fails: {detail}.",
    remedy: ASK_ADMINISTRATOR,
  },
  VolumeDegraded: {
    meaning: "The volume works, but a replica or a disk is at fault.",
    message: "degraded",
    remedy: "Run `zea why pvc` on its claim.",
  },
  "VolumeDegraded.summary": {
    meaning: "The claim's summary says so.",
    message: "The volume of {claim} is degraded: {detail}.",
    remedy: ASK_ADMINISTRATOR,
  },
  VolumeHealthUnknown: {
    meaning: "Nothing reports on the volume.",
    message: "health unknown: {detail}",
    remedy: "Run `zea why pvc` on its claim.",
  },
  LocalVolumeFailed: {
    meaning: "The node reports an error for a local volume.",
    remedy: "Fix that on {node}. It is tried again.",
  },
  Syncing: {
    meaning: "A replica is catching up.",
    message: "The replica of {volume} on {node} is catching up: {state}.",
    remedy: "Wait, and keep the node that it copies from running.",
  },
  "Syncing.summary": {
    meaning: "The claim's summary says so.",
    message: "A replica of {claim} is catching up: {detail}.",
    remedy: "Wait. The volume can be used meanwhile.",
  },
  ReplicaNotUpToDate: {
    meaning: "A replica is behind, and is not catching up.",
    message: "The replica of {volume} on {node} is {state}.",
    remedy: "It catches up once it is connected to an up-to-date replica. If there is none, bring that one back.",
  },
  DiskFailed: {
    meaning: "DRBD has dropped a replica's disk after an I/O error.",
    message: "DRBD on {node} has dropped the disk of {volume} ({state}), as it does after an I/O error.",
    remedy: "Read the kernel log on {node}, and repair or replace the disk. Then run `zea node replace-disk {node}`.",
  },
  "DiskFailed.pool": {
    meaning: "A disk of a pool is missing, or has failed.",
    message: "Pool {name} on {node}: {detail}.",
    remedy: "Bring the disk back, or put in a blank one. Then run `zea node replace-disk {node}`.",
  },
  ReplicasDisconnected: {
    meaning: "Two replicas are not connected.",
    message: "DRBD on {first} and on {second} are not connected.",
    remedy:
      "Check the network between them, with DRBD's ports from 7000 up. Zea has DRBD dial a StandAlone connection again, and reports a split brain as such.",
  },
  SplitBrain: {
    meaning: "Replicas were changed while they were apart, and DRBD will not join them. This is a split brain.",
    message: "Split brain: {detail}.",
    remedy: "Choose whose data to keep, with `zea volumes resolve`. Until then, writes reach only one side.",
  },
  ReplicasDiffer: {
    meaning: "A verification has found blocks that differ between replicas. A disk may return wrong data.",
    message: "The replicas on {detail}.",
    remedy: "Find out which disk is right, and name it in `zea volumes verify --repair-from`.",
  },
  TooFewReplicas: {
    meaning: "The volume has fewer replicas than it should, and the operator has not reported on it.",
    message: "{name} {shortfall}.",
    remedy: "The operator places the rest within a minute. If it does not run, have LINSTOR place them.",
  },
  TooFewVoters: {
    meaning: "The volume has too few replicas for its quorum setting.",
    message: "{stop}: it has too few replicas for quorum {votes}.",
    remedy: "Give it another replica, or lower the setting.",
  },
  "TooFewVoters.tieBreaker": {
    meaning: "The volume has no tie-breaker.",
    message: "{name} has no tie-breaker, and {tie}.",
    remedy: "Add one, which needs a third node with a satellite but no pool, or do without quorum.",
  },
  LostVoter: {
    meaning: "DRBD still counts the vote of a node that was given up.",
    message:
      "{stop}, and no disk of it serves. That happens when DRBD still counts the disk of a node that was given up, and so has no quorum.",
    remedy:
      "After `zea node lost`, the operator fixes this within a minute. Otherwise give it another replica, which takes the lost one's place. With no node for one, turn its quorum off until there is.",
  },
  IoRefused: {
    meaning: "DRBD fails the volume's I/O, although its replicas are healthy.",
    message: "{stop}.",
    remedy: "After a forced demotion DRBD fails all I/O until the volume is closed. End the pod that has it open.",
  },
} as const;
