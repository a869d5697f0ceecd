import { formatPath } from "../../src/api/problem.ts";
import { validate } from "../../src/api/validate.ts";

const resource = (kind) => (spec) => ({ apiVersion: "piraeus.io/v1", kind, metadata: { name: "example" }, spec });

export const cluster = resource("LinstorCluster");
export const configuration = resource("LinstorSatelliteConfiguration");
export const satellite = resource("LinstorSatellite");
export const connection = resource("LinstorNodeConnection");

export const withPools = (...storagePools) => configuration({ storagePools });

export const storageClass = (parameters, provisioner = "linstor.csi.linbit.com") => ({
  apiVersion: "storage.k8s.io/v1",
  kind: "StorageClass",
  metadata: { name: "example" },
  provisioner,
  parameters,
});

/** Each problem as `severity path`. */
export const verdicts = (object, previous?) =>
  validate(object, previous).map(({ severity, path }) => `${severity} ${formatPath(path)}`);
