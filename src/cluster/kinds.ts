/** The custom resources that Zea reads. Kubernetes's own are in `kinds` of kube/resources.ts. */
import type { LinstorCluster } from "../api/cluster.ts";
import type { LinstorSatelliteConfiguration } from "../api/configuration.ts";
import type { LinstorNodeConnection } from "../api/connection.ts";
import { apiVersion } from "../api/fields.ts";
import type { LocalDriver } from "../api/local-names.ts";
import type { LogicalVolume } from "../api/logical-volume.ts";
import type { LinstorSatellite } from "../api/satellite.ts";
import { clusterScoped, type Resource } from "../kube/resources.ts";

export const CLUSTERS = clusterScoped<LinstorCluster>(apiVersion, "LinstorCluster");
export const SATELLITES = clusterScoped<LinstorSatellite>(apiVersion, "LinstorSatellite");
export const CONFIGURATIONS = clusterScoped<LinstorSatelliteConfiguration>(apiVersion, "LinstorSatelliteConfiguration");
export const CONNECTIONS = clusterScoped<LinstorNodeConnection>(apiVersion, "LinstorNodeConnection");

export const logicalVolumesOf = (driver: LocalDriver): Resource<LogicalVolume> =>
  clusterScoped(`${driver}/v1`, "LogicalVolume");
