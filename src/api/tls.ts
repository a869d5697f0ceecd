import * as z from "zod";
import { flag, text } from "./fields.ts";

export const caReference = z
  .object({
    name: z.string().describe("The name of the Secret or ConfigMap, in the operator's namespace."),
    kind: z.enum(["ConfigMap", "Secret"]).default("Secret").describe("What kind of object holds the certificate."),
    key: z.string().default("ca.crt").describe("The key under which the PEM text is stored."),
    optional: flag("Let pods start even if the object or key is missing."),
  })
  .optional()
  .describe("Where to find the CA to trust, if it is not `ca.crt` in the TLS Secret itself.");

const certManager = z
  .object({
    name: z.string().describe("The issuer's name."),
    kind: text("`Issuer`, which cert-manager assumes, or `ClusterIssuer`, or the kind of an external issuer."),
    group: text("The API group of an external issuer."),
  })
  .optional()
  .describe("The cert-manager issuer to request certificates from. Without it, you create the Secrets yourself.");

export const controllerTLS = z.object({
  secretName: text("The Secret with the controller's key and certificate. Default: `linstor-controller-internal-tls`."),
  certManager,
  caReference,
});

export const satelliteTLS = z.object({
  secretName: text("The Secret with the satellite's key and certificate. Default: `<node>-tls`."),
  certManager,
  caReference,
  tlsHandshakeDaemon: flag(
    "Run `tlshd` beside the satellite, which DRBD needs to encrypt replication. Switch encryption itself on with the property `DrbdOptions/Net/tls`.",
  ),
});

export const apiTLS = z.object({
  apiSecretName: text("The Secret with the API's server certificate. Default: `linstor-api-tls`."),
  clientSecretName: text(
    "The Secret with the client certificate of the operator and of the `linstor` command. Default: `linstor-client-tls`.",
  ),
  csiControllerSecretName: text("The CSI controller's client Secret. Default: `linstor-csi-controller-tls`."),
  csiNodeSecretName: text("The CSI node plugin's client Secret. Default: `linstor-csi-node-tls`."),
  affinityControllerSecretName: text(
    "The affinity controller's client Secret. Default: `linstor-affinity-controller-tls`.",
  ),
  nfsServerSecretName: text("The NFS server's client Secret. Default: `linstor-csi-nfs-server-tls`."),
  certManager,
  caReference,
});

export const autoTLS = z.object({
  enabled: flag(
    "False leaves LINSTOR's API and the satellites' port open to every pod, unless `apiTLS` and `internalTLS` close them. Default: true.",
  ),
  renewal: text("Any new value, such as the time, has both CAs and all their certificates renewed now."),
});

export type CaReference = NonNullable<z.input<typeof caReference>>;
export type IssuerReference = NonNullable<z.input<typeof certManager>>;
export type SatelliteTLS = z.input<typeof satelliteTLS>;
export type ApiTLS = z.input<typeof apiTLS>;
