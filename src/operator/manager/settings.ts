import { isDeepStrictEqual } from "node:util";
import type { KubeClient } from "../../kube/client.ts";
import { clusterScoped } from "../../kube/resources.ts";
import { GROUP_SNAPSHOT, GROUP_SNAPSHOT_APIS } from "../../render/group-snapshots.ts";
import type { Inheritance } from "../../render/held-images.ts";
import { loadImages } from "../../render/images.ts";
import type { RenderSettings } from "../../render/settings.ts";
import { version } from "../../runtime/version.ts";
import { Listeners } from "./listeners.ts";
import type { OperatorOptions } from "./options.ts";

/** The inputs of rendering that are not custom resources. */
export class Settings {
  current: RenderSettings;
  readonly #listeners = new Listeners();
  readonly #options: OperatorOptions;
  #imageConfig: Record<string, string> | undefined;

  constructor(options: OperatorOptions) {
    const { namespace, pullSecret, image, relatedImages } = options;
    this.#options = options;
    const images = loadImages(undefined, relatedImages);
    this.current = { namespace, pullSecret, image, operatorVersion: version, images };
  }

  onChange(listener: () => void): void {
    this.#listeners.add(listener);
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
    const serves = (api: string): Promise<boolean> =>
      client.serves(clusterScoped(`${GROUP_SNAPSHOT}/${api}`, "VolumeGroupSnapshotContent"), { signal });
    const answers = await Promise.all(GROUP_SNAPSHOT_APIS.map(serves));
    const served = GROUP_SNAPSHOT_APIS.filter((_, index) => answers[index]);
    if (!isDeepStrictEqual(served, this.current.groupSnapshotApis ?? [])) this.#set("groupSnapshotApis", served);
  }

  #loadImages(inheritance: Inheritance | undefined): void {
    const { relatedImages, imageConfigMap } = this.#options;
    this.#set("images", loadImages(this.#imageConfig, relatedImages, imageConfigMap, inheritance));
  }

  #set<K extends keyof RenderSettings>(key: K, value: RenderSettings[K]): void {
    if (this.current[key] === value) return;
    this.current = { ...this.current, [key]: value };
    this.#listeners.notify();
  }
}
