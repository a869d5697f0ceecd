/** The images that ran when Zea took over from Piraeus Operator, and which of them stands behind a placeholder. */
import * as z from "zod";
import { getField } from "../kube/model/fields.ts";
import { COMPONENT } from "./names.ts";
import { MODULE_LOADER } from "./platform.ts";

export const heldImages = z.object({
  /** By placeholder. */
  images: z.record(z.string(), z.string()),
  /** One for each operating system, the most used first. */
  loaders: z.array(z.object({ osImage: z.string(), image: z.string(), precompiled: z.boolean() })),
  /** The workloads that there were, by their component label. */
  components: z.array(z.string()),
  /** The names of the flags of the CSI controller's containers, for images whose tag names no version. */
  flags: z.record(z.string(), z.array(z.string())),
  csiReadsSecrets: z.boolean(),
});

export type HeldImages = z.infer<typeof heldImages>;

/** Set on a cluster that was taken over. With both fields, LINSTOR is being upgraded and the rest waits for it. */
export type Inheritance = { held: HeldImages | undefined; upgrade: boolean };

/** On each workload whose images are held, so that losing the take-over record does not start an upgrade. */
export const HELD_ANNOTATION = "zea.piraeus.io/images-held";
/** Piraeus ran this sidecar up to 2.11. */
export const HEALTH_MONITOR = { name: "csi-health-monitor", image: "csi-external-health-monitor-controller" };

/** `base` keeps its closing slash, and `version` its leading `:` or `@`. */
export function splitImage(reference: string): { base: string; name: string; version: string } {
  const [, base = "", name = "", version = ""] = /^(.*\/)?([^:@]*)(.*)$/s.exec(reference) ?? [];
  return { base, name, version };
}

type Loader = { image: string; precompiled: boolean };

/**
 * A system that was not there at the take-over gets the loader of one that the same rule fits, or else its own
 * distribution's at the held version. `rule` gives the name of the configured image, and whether the user chose it.
 */
export function heldLoader(
  { loaders }: HeldImages,
  osImage: string,
  rule: (osImage: string) => { name: string | undefined; chosen: boolean; precompiled: boolean },
): Loader | undefined {
  const same = loaders.find((one) => one.osImage === osImage);
  const { name, chosen, precompiled } = rule(osImage);
  if (same || chosen) return same;
  const akin = loaders.find((one) => rule(one.osImage).name === name);
  if (akin || !loaders[0] || !name) return akin;
  const { base, version } = splitImage(loaders[0].image);
  const tag = version.replace(/@.*/, "");
  return tag ? { image: `${base}${name}${tag}`, precompiled } : undefined;
}

export function heldImage(
  { held, upgrade }: Inheritance,
  placeholder: string,
  loader: Loader | undefined,
): string | undefined {
  if (upgrade && (placeholder === COMPONENT.controller || placeholder === COMPONENT.satellite)) return undefined;
  return placeholder === MODULE_LOADER ? loader?.image : getField(held?.images, placeholder);
}
