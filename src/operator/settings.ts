import { isDeepStrictEqual } from "node:util";
import type { KubeClient } from "../kube/client.ts";
import { namespaced } from "../kube/resources.ts";
import type { Inheritance } from "../render/held-images.ts";
import { loadImages } from "../render/images.ts";
import type { RenderSettings } from "../render/settings.ts";
import { version } from "../runtime/version.ts";
import type { OperatorOptions } from "./options.ts";

// The versions that the default csi-snapshotter can use.
const GROUP_SNAPSHOTS = ["v1", "v1beta2"].map((api) =>
  namespaced(`groupsnapshot.storage.k8s.io/${api}`, "VolumeGroupSnapshot"),
);

/** The inputs of rendering that are not custom resources. */
export class Settings {
  current: RenderSettings;
  onChange = (): void => {};
  readonly #options: OperatorOptions;
  #imageConfig: Record<string, string> | undefined;

  constructor(options: OperatorOptions) {
    const { namespace, pullSecret, image, relatedImages } = options;
    this.#options = options;
    const images = loadImages(undefined, relatedImages);
    this.current = { namespace, pullSecret, image, operatorVersion: version, images, groupSnapshots: false };
  }

  setImageConfig(data: Record<string, string> | undefined): void {
    this.#imageConfig = data;
    this.#loadImages(this.current.images.inheritance);
  }

  setInheritance(inheritance: Inheritance): void {
    if (!isDeepStrictEqual(inheritance, this.current.images.inheritance)) this.#loadImages(inheritance);
  }

  setExternalVersion(externalVersion: string | undefined): void {
    this.#set("externalVersion", externalVersion);
  }

  async discover(client: KubeClient, signal: AbortSignal): Promise<void> {
    const served = await Promise.all(GROUP_SNAPSHOTS.map((resource) => client.serves(resource, { signal })));
    this.#set("groupSnapshots", served.includes(true));
  }

  #loadImages(inheritance: Inheritance | undefined): void {
    const { relatedImages, imageConfigMap } = this.#options;
    this.#set("images", loadImages(this.#imageConfig, relatedImages, imageConfigMap, inheritance));
  }

  #set<K extends keyof RenderSettings>(key: K, value: RenderSettings[K]): void {
    if (this.current[key] === value) return;
    this.current = { ...this.current, [key]: value };
    this.onChange();
  }
}
