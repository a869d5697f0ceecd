import type { Images } from "./images.ts";

/** What rendering depends on besides the custom resources and the nodes. */
export type RenderSettings = {
  namespace: string;
  operatorVersion: string;
  /** A Secret that every ServiceAccount lists in `imagePullSecrets`. */
  pullSecret?: string | undefined;
  /** Zea's own image. Without it, the fail-over agent is Piraeus's. */
  image?: string | undefined;
  images: Images;
  /** The versions in which the API server serves group snapshots, such as `v1`. */
  groupSnapshotApis?: readonly string[];
  /** The version that an external controller reports, such as `1.35.3`. Satellites have to run the same. */
  externalVersion?: string | undefined;
};
