import * as z from "zod";
import { text } from "./fields.ts";

/** The keys of `imageSource.tags`: the image placeholders, which the image ConfigMap uses too. */
export const imageComponents: readonly string[] = [
  "linstor-controller",
  "linstor-satellite",
  "linstor-csi",
  "nfs-server",
  "drbd-reactor",
  "drbd-module-loader",
  "drbd-shutdown-guard",
  "ktls-utils",
  "ha-controller",
  "linstor-affinity-controller",
  "csi-attacher",
  "csi-livenessprobe",
  "csi-node-driver-registrar",
  "csi-provisioner",
  "csi-resizer",
  "csi-snapshotter",
];

// Charts write pull secrets as names and pods as `{name}`. A structural schema can allow both only by leaving the
// item untyped, so rules/references.ts checks it.
const pullSecret = z.custom<string | { name: string }>().meta({ "x-kubernetes-preserve-unknown-fields": true });

export const imageSource = z.object({
  repository: text(
    "The registry and path that every image is pulled from, such as `registry.example.com/piraeus`. It takes precedence over `spec.repository`.",
  ),
  tag: text("The LINSTOR version: the image tag of the controller and the satellites, such as `v1.35.3`."),
  tags: z
    .record(z.string(), z.string())
    .optional()
    .describe(
      `Image tags by component, which take precedence over \`tag\`. The components are ${imageComponents.map((name) => `\`${name}\``).join(", ")}.`,
    ),
  pullPolicy: z.enum(["Always", "IfNotPresent", "Never"]).optional().describe("The containers' `imagePullPolicy`."),
  pullSecrets: z
    .array(pullSecret)
    .optional()
    .describe(
      "Secrets in the operator's namespace that hold registry logins. Write each as `regcred` or as `name: regcred`.",
    ),
});

export type ImageSource = z.input<typeof imageSource>;

export function pullSecretNames(source: ImageSource | undefined): string[] {
  return (source?.pullSecrets ?? []).map((secret) => (typeof secret === "string" ? secret : secret.name));
}
