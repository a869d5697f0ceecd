/** Which image stands behind each placeholder, such as `linstor-csi`. docs/internals/image-rules.md gives the precedence. */
import type { ImageSource } from "../api/image-source.ts";
import { patternOf } from "../api/pattern.ts";
import { getField } from "../kube/model/fields.ts";
import { memoize } from "../kube/model/memo.ts";
import { compareText } from "../kube/model/object.ts";
import { imageRelease, releaseOf } from "../kube/model/release.ts";
import { DEFAULT_IMAGES } from "./default-images.ts";
import { heldImage, heldLoader, type Inheritance, splitImage } from "./held-images.ts";
import { type ImageDocument, readImageDocument } from "./image-document.ts";
import { COMPONENT, IMAGE_CONFIG_MAP } from "./names.ts";
import { MODULE_LOADER } from "./platform.ts";
import type { RenderProblem } from "./rendered.ts";

/** `stock` is a document that ships with an operator, as opposed to a user's override. */
type Layer = ImageDocument & { stock: boolean };
type Configured = { base: string; image: string; tag: string; digest: string; stock: boolean };
type ForSystem = { entries: Map<string, Configured>; precompiled: boolean };

export type Images = {
  /** While one of them is an error, every workload is blocked. */
  problems: RenderProblem[];
  forSystem(osImage: string): ForSystem;
  related: ReadonlyMap<string, string>;
  inheritance?: Inheritance | undefined;
};

const RELATED = "RELATED_IMAGE_";

/** Call once for each version of the image ConfigMap. Of `environment`, only `RELATED_IMAGE_*` is read. */
export function loadImages(
  configMapData: Readonly<Record<string, string>> | undefined,
  environment: Readonly<Record<string, string | undefined>> = {},
  configMapName = IMAGE_CONFIG_MAP,
  inheritance?: Inheritance,
): Images {
  const source = { apiVersion: "v1", kind: "ConfigMap", name: configMapName };
  const layers: Layer[] = DEFAULT_IMAGES.map((document) => ({ ...document, stock: true }));
  const problems: RenderProblem[] = [];
  for (const [key, text] of Object.entries(configMapData ?? {}).sort(([a], [b]) => compareText(a, b))) {
    const read = readImageDocument(key, text);
    problems.push(...read.problems.map((problem) => ({ ...problem, source })));
    const stock = key.startsWith("0_");
    if (read.document)
      layers.push({ ...(stock && inheritance?.upgrade ? renewed(read.document) : read.document), stock });
  }
  const related = new Map<string, string>();
  for (const [name, value] of Object.entries(environment)) {
    if (name.startsWith(RELATED) && value) related.set(name.slice(RELATED.length), value);
  }
  return { problems, related, inheritance, forSystem: memoize((osImage) => flatten(layers, osImage)) };
}

/** What Piraeus left in the ConfigMap would undo the upgrade, so only its registry counts, which may be a mirror. */
function renewed({ base, components }: ImageDocument): ImageDocument {
  const own = DEFAULT_IMAGES.map((document) => document.components ?? {});
  const covered = own.filter((group) =>
    Object.keys(group).some((placeholder) => getField(components ?? {}, placeholder)),
  );
  return { base, components: Object.assign({}, ...covered) };
}

function matches(source: string, osImage: string): boolean {
  const pattern = patternOf(source);
  return pattern.fault === undefined && pattern.test(osImage);
}

function flatten(layers: Layer[], osImage: string): ForSystem {
  const entries = new Map<string, Configured>();
  let precompiled = false;
  for (const { base, components, stock } of layers) {
    for (const [placeholder, entry] of Object.entries(components ?? {})) {
      const match = entry.match?.find((rule) => matches(rule.osImage, osImage));
      const { image, digest } = match?.image ? match : entry;
      precompiled ||= match?.precompiled === true;
      if (!image) continue;
      const inherited = entries.get(placeholder)?.base ?? "";
      entries.set(placeholder, { base: base || inherited, image, tag: entry.tag ?? "", digest: digest ?? "", stock });
    }
  }
  return { entries, precompiled };
}

export type ImageChoice = {
  /** The full reference, or undefined if `placeholder` is none. */
  resolve(placeholder: string): string | undefined;
  /** Whether the user has named an image or a tag for it. A repository for all images does not count. */
  isChosen(placeholder: string): boolean;
  /** Whether the module loader brings its modules with it, and so needs no kernel headers. */
  precompiled: boolean;
};

export function chooseImages(
  images: Images,
  { repository, imageSource }: { repository?: string | undefined; imageSource?: ImageSource | undefined },
  { osImage = "", externalVersion }: { osImage?: string | undefined; externalVersion?: string | undefined } = {},
): ImageChoice {
  const { entries, precompiled } = images.forSystem(osImage);
  const relatedTo = (placeholder: string, within = entries): string | undefined =>
    images.related.get(`${placeholder}_${within.get(placeholder)?.image}`) ?? images.related.get(placeholder);
  const { inheritance } = images;
  const loader =
    inheritance?.held &&
    heldLoader(inheritance.held, osImage, (system) => {
      const found = images.forSystem(system);
      const entry = found.entries.get(MODULE_LOADER);
      const chosen = entry?.stock === false || !!relatedTo(MODULE_LOADER, found.entries);
      return { name: entry?.image, chosen, precompiled: found.precompiled };
    });
  const heldFor = (placeholder: string): string | undefined =>
    inheritance && heldImage(inheritance, placeholder, loader);
  const isChosen = (placeholder: string): boolean =>
    !!(heldFor(placeholder) || relatedTo(placeholder) || getField(imageSource?.tags, placeholder)) ||
    entries.get(placeholder)?.stock === false;
  const tagFor = (placeholder: string, followsController: boolean): string | undefined => {
    const isSatellite = placeholder === COMPONENT.satellite;
    return (
      getField(imageSource?.tags, placeholder) ||
      ((isSatellite || placeholder === COMPONENT.controller) && imageSource?.tag) ||
      (isSatellite && followsController && externalVersion ? `v${externalVersion}` : undefined)
    );
  };
  /** Piraeus has no `imageSource`, so anything in it was set after the take-over. */
  const amended = (placeholder: string, held: string): string => {
    const { base, name, version } = splitImage(held);
    const release = imageRelease(held);
    const tag = tagFor(placeholder, release !== undefined && release !== releaseOf(externalVersion));
    return `${imageSource?.repository ? imageSource.repository.replace(/\/?$/, "/") : base}${name}${tag ? `:${tag}` : version}`;
  };
  const resolve = (placeholder: string): string | undefined => {
    const held = heldFor(placeholder);
    if (held) return amended(placeholder, held);
    const entry = entries.get(placeholder);
    const related = relatedTo(placeholder);
    if (related || !entry) return related;

    const chosenTag = tagFor(placeholder, entry.stock);
    const base = (imageSource?.repository || repository || entry.base).replace(/\/$/, "");
    const name = base ? `${base}/${entry.image}` : entry.image;
    // A digest would overrule the tag, and an upgrade by tag would then change nothing.
    if (chosenTag) return `${name}:${chosenTag}`;
    const [tag, pinned] = entry.tag.split("@");
    const digest = entry.digest || pinned;
    return `${name}${tag ? `:${tag}` : ""}${digest ? `@${digest}` : ""}`;
  };
  return { resolve, isChosen, precompiled: loader?.precompiled ?? precompiled };
}
