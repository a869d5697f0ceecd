import { stringify } from "smol-toml";
import type { ClusterSpec } from "../../api/cluster.ts";
import type { CaReference } from "../../api/tls.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import type { EnvVar, PodSpec, Probe, Volume, VolumeMount } from "../../kube/model/types.generated.ts";
import { MIGRATION_BACKUP, PRE_START } from "../migration-backup.ts";
import { COMPONENT, DATABASE_GROUP, PORT } from "../names.ts";
import {
  componentLabel,
  configMap,
  emptyDir,
  env,
  fieldEnv,
  httpProbe,
  JAVA_OPTS,
  mount,
  QUICK_EVICTION_TOLERATIONS,
  READ_ONLY,
  RESTRICTED_CONTEXT,
  SLOW_STARTUP,
} from "../pod.ts";
import { ALL, account, rule } from "../rbac.ts";
import { CONTROLLER_PROBE } from "../scripts.ts";
import type { RenderSettings } from "../settings.ts";
import {
  asClient,
  asServer,
  CLIENT_VOLUME,
  certificate,
  clientSecretName,
  INTERNAL_KEYSTORES,
  internalTls,
  KEYSTORE_PASSWORD,
  pemVolume,
  SECURE_API_URL,
} from "../tls.ts";
import { deployment } from "./shared.ts";

const NAME = COMPONENT.controller;
const CONFIG = "linstor-controller-config";
const MIGRATION = "linstor-controller-migration";
const INTERNAL_CERTIFICATE = "linstor-controller-internal-tls";
const API_CERTIFICATE = "linstor-api-tls";
const API_KEYSTORES = "/etc/linstor/https";
const CLIENT_FILES = "/etc/linstor/client";

/** The image's entry point takes a Lease first, so two processes never write the database at once. */
const ELECTION: EnvVar[] = [
  ...env({ K8S_AWAIT_ELECTION_ENABLED: "1", K8S_AWAIT_ELECTION_NAME: NAME, K8S_AWAIT_ELECTION_LOCK_NAME: NAME }),
  fieldEnv("K8S_AWAIT_ELECTION_LOCK_NAMESPACE", "metadata.namespace"),
  fieldEnv("K8S_AWAIT_ELECTION_IDENTITY", "metadata.name"),
];

type Tls = { volumes: Volume[]; mounts: VolumeMount[]; keystores: string[]; certificates: KubeObject[] };

/** What the controller needs to serve the API over TLS, and the `linstor` command beside it to call that. */
export function apiTls(server: string, client: string, ca: CaReference | undefined): Pick<Tls, "volumes" | "mounts"> {
  return {
    volumes: [emptyDir("java-api-tls"), pemVolume("api-tls", server, ca), pemVolume(CLIENT_VOLUME, client, ca)],
    mounts: [
      mount("api-tls", `${API_KEYSTORES}-pem`, READ_ONLY),
      mount("java-api-tls", API_KEYSTORES),
      mount(CLIENT_VOLUME, CLIENT_FILES, READ_ONLY),
    ],
  };
}

/** One entry for each mode that is on, in the order in which they lead the pod's lists. */
function tlsModes({ apiTLS, internalTLS }: ClusterSpec, namespace: string): Tls[] {
  const modes: Tls[] = [];
  if (apiTLS) {
    const secret = apiTLS.apiSecretName || API_CERTIFICATE;
    const hosts = asServer(`${NAME}.${namespace}.svc`, `${NAME}.${namespace}`, NAME);
    modes.push({
      ...apiTls(secret, clientSecretName(apiTLS), apiTLS.caReference),
      keystores: [API_KEYSTORES],
      certificates: certificate(API_CERTIFICATE, secret, apiTLS.certManager, hosts),
    });
  }
  if (internalTLS) {
    const secret = internalTLS.secretName || INTERNAL_CERTIFICATE;
    modes.push({
      ...internalTls(secret, internalTLS.caReference),
      keystores: [INTERNAL_KEYSTORES],
      certificates: certificate(INTERNAL_CERTIFICATE, secret, internalTLS.certManager, asClient(NAME)),
    });
  }
  return modes;
}

function liveness(keystores: string[]): Probe {
  if (keystores.length === 0) return httpProbe("/health", "api");
  const command = ["sh", "-ec", CONTROLLER_PROBE, "probe", `http://localhost:${PORT.api}/health`, ...keystores];
  return { exec: { command }, periodSeconds: 30, timeoutSeconds: 10 };
}

function apiPorts({ apiTLS }: ClusterSpec): { name: string; port: number; protocol: string }[] {
  const secure = apiTLS ? [{ name: "secure-api", port: PORT.secureApi, protocol: "TCP" }] : [];
  return [...secure, { name: "api", port: PORT.api, protocol: "TCP" }];
}

function pod(spec: ClusterSpec, tls: Tls[]): PodSpec {
  const secret = spec.linstorPassphraseSecret;
  const key = "MASTER_PASSPHRASE";
  const passphrase = secret ? [{ name: key, valueFrom: { secretKeyRef: { name: secret, key } } }] : [];
  const tlsMounts = tls.flatMap(({ mounts }) => mounts);
  const common = [mount("etc-linstor", "/etc/linstor", READ_ONLY), mount("tmp", "/tmp")];
  return {
    priorityClassName: "system-node-critical",
    tolerations: QUICK_EVICTION_TOLERATIONS,
    initContainers: [
      {
        name: "run-migration",
        image: NAME,
        args: ["runMigration"],
        env: ELECTION,
        securityContext: RESTRICTED_CONTEXT,
        volumeMounts: [
          ...tlsMounts.filter(({ name }) => name !== CLIENT_VOLUME),
          mount("migration", "/run/migration"),
          ...common,
          mount("migration-backup", PRE_START, { ...READ_ONLY, subPath: "backup.sh" }),
        ],
      },
    ],
    containers: [
      {
        name: NAME,
        image: NAME,
        args: ["startController"],
        env: [...passphrase, JAVA_OPTS, ...ELECTION],
        ports: apiPorts(spec).map(({ port, ...rest }) => ({ ...rest, containerPort: port })),
        startupProbe: httpProbe("/health", "api", SLOW_STARTUP),
        livenessProbe: liveness(tls.flatMap(({ keystores }) => keystores)),
        securityContext: RESTRICTED_CONTEXT,
        volumeMounts: [
          ...tlsMounts,
          mount("var-log-linstor-controller", "/var/log/linstor-controller"),
          ...common,
          // LINSTOR exports its database here once a day.
          mount("var-lib-linstor", "/var/lib/linstor"),
        ],
      },
    ],
    volumes: [
      ...tls.flatMap(({ volumes }) => volumes),
      { name: "etc-linstor", configMap: { name: CONFIG } },
      ...["var-log-linstor-controller", "tmp", "migration", "var-lib-linstor"].map(emptyDir),
      { name: "migration-backup", configMap: { name: MIGRATION, defaultMode: 0o555 } },
    ],
  };
}

export const HTTPS_CONFIG = {
  enabled: true,
  keystore: `${API_KEYSTORES}/keystore.jks`,
  keystore_password: KEYSTORE_PASSWORD,
  truststore: `${API_KEYSTORES}/truststore.jks`,
  truststore_password: KEYSTORE_PASSWORD,
};

export const CLIENT_CONFIG = `[global]
controllers = ${SECURE_API_URL}
cafile = ${CLIENT_FILES}/ca.crt
certfile = ${CLIENT_FILES}/tls.crt
keyfile = ${CLIENT_FILES}/tls.key
`;

function configuration(spec: ClusterSpec): Record<string, string> {
  const db = { connection_url: "k8s" };
  if (!spec.apiTLS) return { "linstor.toml": stringify({ db }) };
  return { "linstor.toml": stringify({ db, https: HTTPS_CONFIG }), "linstor-client.conf": CLIENT_CONFIG };
}

export function controller(spec: ClusterSpec, { namespace }: RenderSettings): KubeObject[] {
  const labels = componentLabel(NAME);
  const tls = tlsModes(spec, namespace);
  return [
    ...account({
      name: NAME,
      labels,
      // LINSTOR keeps its database in custom resources, and a migration saves a copy in Secrets.
      clusterRules: [
        rule("apiextensions.k8s.io", "customresourcedefinitions", ALL),
        rule(DATABASE_GROUP, "*", [...ALL, "deletecollection"]),
        // From 1.34 a migration drops the retired versions from `status.storedVersions`.
        rule("apiextensions.k8s.io", "customresourcedefinitions/status", ["get", "patch", "update"]),
      ],
      rules: [rule("coordination.k8s.io", "leases", ALL), rule("", "secrets", ["get", "create", "patch"])],
    }),
    configMap(CONFIG, NAME, configuration(spec)),
    configMap(MIGRATION, NAME, { "backup.sh": MIGRATION_BACKUP }),
    {
      apiVersion: "v1",
      kind: "Service",
      metadata: { name: NAME, labels },
      spec: { selector: labels, ipFamilyPolicy: "PreferDualStack", ports: apiPorts(spec) },
    },
    ...tls.flatMap(({ certificates }) => certificates),
    deployment(spec, NAME, spec.controller, pod(spec, tls), { strategy: { type: "Recreate" } }),
  ];
}
