import type { ClusterStatus } from "../api/cluster.ts";
import type { SatelliteStatus } from "../api/satellite.ts";
import type { Finding } from "../kube/model/conditions.ts";
import type { Named, ObjectRef } from "../kube/model/object.ts";
import type { RenderProblem } from "../render/rendered.ts";

/** Says which version of an object a report speaks of. */
export function versionOf({ metadata }: Named): string {
  return `${metadata.uid} ${metadata.generation}`;
}

export type AppliedReport = {
  version: string;
  applied: Finding;
  problems: RenderProblem[];
  /** The Deployments and DaemonSets that are wanted. */
  workloads: ObjectRef[];
};

export type SatelliteReport = AppliedReport & {
  /** A DaemonSet that is no longer wanted. Deleting it stops a satellite, so that is left to the rollout. */
  retired?: string | undefined;
  valid: boolean;
  /** It still mounts the directory of a pool that is no longer configured. */
  unconfiguredMounts?: boolean;
};

export type PlacementReport = {
  selected: Finding;
  /** Whether the node is to have a LinstorSatellite. */
  wanted: boolean;
  /** It has one of the cluster's, although it is gone or no longer qualifies. */
  unwanted?: boolean;
  /** Why its LinstorSatellite could not be written. */
  held?: Finding | undefined;
  problems: RenderProblem[];
};

/** What a feature adds to a status. A field or condition given as undefined is removed. */
export type Contribution<Status> = {
  findings?: Record<string, Finding | undefined>;
  fields?: Status;
  /** Keeps the object from being `Ready`. */
  unready?: Finding | undefined;
};

export type Usage = {
  volumes: number;
  snapshots: number;
  /** By node, in lower case. */
  nodes: Map<string, { volumes: string[]; snapshots: string[] }>;
};

/**
 * What one reconciler has found and another needs. A missing report means "not looked at yet", and holds back any
 * status that depends on it: that is why a restart writes nothing.
 */
export class Reports {
  cluster: AppliedReport | undefined;
  controller: { version: string; configured: Finding; linstorID?: string | undefined } | undefined;
  usage: Usage | undefined;
  rolloutWait: string | undefined;
  /** The nodes of the wave that are not back yet and still have time. Undefined until the rollout has looked. */
  restarting: string[] | undefined;
  /** Why the switch to TLS has not begun. */
  tlsWait: string | undefined;
  /** False in a dry run, which must not wait for Secrets that nobody writes. */
  issuesCertificates = false;
  /** To be awaited before LINSTOR is told to replicate these nodes' volumes over other addresses. */
  beforeRerouting = async (_nodes: string[]): Promise<void> => {};
  readonly placements = new Map<string, PlacementReport>();
  readonly satellites = new Map<string, SatelliteReport>();
  /** By node, the UID of the pod that LINSTOR has been seen connected to. */
  readonly connectedPods = new Map<string, string>();
  /** By node, then by feature. Add the node to the `registration` queue to have it written. */
  readonly satelliteStatus = new Map<string, Map<string, Contribution<SatelliteStatus>>>();
  /** By feature. The `summary` queue writes it. */
  readonly clusterStatus = new Map<string, Contribution<ClusterStatus>>();
  /** Nodes that have been allowed to drain, and so may go down at any moment. */
  readonly draining = new Set<string>();
  /** By node, only what is amiss with its CSI plugin. */
  readonly topology = new Map<string, Finding>();
}
