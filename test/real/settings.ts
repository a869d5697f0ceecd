import { existsSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { bedNeeds, lacking } from "../support/needs.mjs";

/** Folders with other projects' programs. docs/internals/real-bed.md says what each has to hold. */
const REQUIRED = {
  drbdModules: "ZEA_TEST_DRBD_MODULES",
  drbdUtils: "ZEA_TEST_DRBD_UTILS",
  linstor: "ZEA_TEST_LINSTOR",
  linstorCsi: "ZEA_TEST_LINSTOR_CSI",
  sidecars: "ZEA_TEST_CSI_SIDECARS",
};
const OPTIONAL = {
  newerLinstor: "ZEA_TEST_NEWER_LINSTOR",
  zfs: "ZEA_TEST_ZFS",
  affinityController: "ZEA_TEST_AFFINITY_CONTROLLER",
  release: "ZEA_TEST_EARLIER_RELEASE",
  haController: "ZEA_BENCH_HA_CONTROLLER",
};

export type Parts = Record<keyof typeof REQUIRED, string> & Partial<Record<keyof typeof OPTIONAL, string>>;

/** Why no bed can be had here, or undefined. */
export function whyNoBed(): string | undefined {
  if (process.env.ZEA_TEST_BED) return undefined;
  const unset = Object.values(REQUIRED).filter((name) => !process.env[name]);
  return unset.length > 0 ? `needs ${unset.join(", ")}; see docs/internals/real-bed.md` : lacking(bedNeeds);
}

export function parts(): Parts {
  const given = Object.entries({ ...REQUIRED, ...OPTIONAL }).filter(([, name]) => process.env[name]);
  return Object.fromEntries(
    given.map(([part, name]) => {
      const path = resolve(process.env[name]);
      if (!existsSync(path)) throw new Error(`${name} names ${path}, which does not exist. Correct or unset it.`);
      return [part, path];
    }),
  );
}

/** The tag under which the bed offers a part as an image. */
export function tagOf(folder: string): string {
  const file = join(folder, "VERSION");
  if (!existsSync(file)) throw new Error(`${folder} needs a file VERSION that holds its release, such as v1.33.3.`);
  return readFileSync(file, "utf8").trim();
}

/** For workloads. It sleeps unless given a command, and so serves as the pause image too. */
export const TOOLS_IMAGE = "localhost/tools:bed";
