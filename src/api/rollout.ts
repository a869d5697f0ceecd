import * as z from "zod";
import { flag, integer, text, texts } from "./fields.ts";

export const rollout = z
  .object({
    paused: flag("Restart no satellite and start no upgrade. An upgrade that has begun is finished."),
    maxWaveSize: integer("int32", "The most satellites that restart together. Default: all that share no volume.", 1),
    waveTimeout: text(
      "How long a restarted satellite may take to come back before the rollout counts as failed. Default: `10m`.",
    ),
    allowDowngrade: flag("Let the controller go back to an older LINSTOR than has run on its database."),
    forceUpgradeTo: text(
      "A LINSTOR version, such as `v1.35.4`, to which the controller is upgraded although nodes or volumes are not healthy. It applies to no other version.",
    ),
    ignoreVolumes: texts("LINSTOR resources whose health holds up neither a restart nor an upgrade."),
  })
  .optional()
  .describe("How changes to the satellites' pods are carried out.");

export const rolloutStatus = z
  .object({
    phase: text("`Complete`, `Rolling`, `Upgrading`, `Waiting`, `Paused` or `Failed`."),
    wave: integer("int32", "How many waves the present or last rollout has started."),
    nodes: texts("The nodes whose satellites are being restarted."),
    remaining: integer("int32", "How many satellites have yet to restart."),
    message: text("What the rollout is doing, or waits for."),
  })
  .optional()
  .describe("Where the rollout of changes to the satellites stands.");

export const moduleUpgrade = z
  .enum(["Never", "WhenCordoned"])
  .optional()
  .describe(
    "When to load a new DRBD module without a reboot. `WhenCordoned` does it while the node is cordoned and has no volume open. Default: `Never`.",
  );

export const moduleStatus = z
  .object({
    loaded: text("The version that the kernel ran when the satellite's pod started."),
    wanted: text("The version that the module loader's image holds."),
    message: text("If they differ, what loading the wanted one waits for."),
  })
  .optional()
  .describe("The node's DRBD kernel module.");

export type RolloutStatus = NonNullable<z.input<typeof rolloutStatus>>;
