import { parse, stringify } from "smol-toml";
import type { EnvVar, VolumeMount } from "../../kube/model/types.generated.ts";
import { controller } from "../../render/components/controller.ts";
import { COMPONENT, DATABASE_GROUP, PORT } from "../../render/names.ts";
import { mount, READ_ONLY, RESTRICTED_CONTEXT } from "../../render/pod.ts";
import { backendOf, describeDatabase } from "../common/database-url.ts";
import {
  addPatch,
  convertPulling,
  type Draft,
  dropAccount,
  dropSplitImage,
  logLevelOf,
  NO_ACTION,
  type Part,
  patchOf,
  secretIn,
  warnOfUpgrade,
} from "./draft.ts";
import { compact, type Fields, type Written } from "./fields.ts";
import { extrasOf, podMetadata, podTemplate, stockPod, tolerationsOver } from "./pods.ts";

const NAME = COMPONENT.controller;
const CONFIG = "linstor-controller-config";
const DATABASE_CERTIFICATES = "/etc/linstor/certs";

/**
 * Fails until a database is in Kubernetes. Without it, manifests applied too early would start LINSTOR on an empty one,
 * where it sees no volumes and hands out their ports and minor numbers again.
 */
export const DATABASE_GUARD = {
  name: "require-moved-database",
  image: NAME,
  command: ["kubectl", "get", "customresourcedefinition", `nodes.${DATABASE_GROUP}`],
  securityContext: RESTRICTED_CONTEXT,
  terminationMessagePolicy: "FallbackToLogsOnError",
};

/** The secrets, which decide what Zea's pods look like and so come before any template. */
export function convertControllerSecrets(draft: Draft, { spec }: Part): void {
  const { cluster } = draft;
  const passphrase = secretIn(draft, spec, "luksSecret");
  if (passphrase) {
    cluster.linstorPassphraseSecret = passphrase;
    const message = "without this very passphrase, encrypted volumes and backup remotes are lost";
    const remedy = `keep a copy, and have the Secret in ${draft.settings.namespace}; Helm deletes it with the old release`;
    spec.say("warning", "luksSecret", message, remedy);
  }
  const internal = secretIn(draft, spec, "sslSecret");
  if (internal) cluster.internalTLS = { secretName: internal };
  const api = secretIn(draft, spec, "linstorHttpsControllerSecret");
  if (!api) return;
  cluster.apiTLS = { apiSecretName: api };
  const message = `the certificate names v1's Service, which becomes ${NAME}`;
  const remedy = `reissue it with the further names ${apiHosts(draft.settings.namespace).join(" and ")}`;
  spec.say("warning", "linstorHttpsControllerSecret", message, remedy);
}

export function apiHosts(namespace: string): string[] {
  return [NAME, `${NAME}.${namespace}.svc`];
}

export function convertController(draft: Draft, part: Part): Pick<Database, "url" | "mustMove"> {
  const { spec } = part;
  const { cluster } = draft;
  const imageKey = spec.nameOf("controllerImage", "linstorControllerImage");
  const tagKey = spec.nameOf("controllerVersion", "linstorControllerVersion");
  warnOfUpgrade(spec, imageKey, dropSplitImage(spec, imageKey, tagKey));
  convertPulling(draft, part, "drbdRepoCred");
  dropAccount(spec, "serviceAccountName");

  const properties = spec.pairs(spec.nameOf("additionalProperties", "controllerProperties"));
  if (properties.length > 0) cluster.properties = properties.map(([name, value]) => ({ name, value }));

  const objects = controller(cluster, draft.settings);
  const stock = stockPod(objects);
  const database = convertDatabase(part);
  const stockFile = objects.find(({ metadata }) => metadata.name === CONFIG)?.data as Record<string, string>;
  convertConfiguration(draft, spec, stockFile["linstor.toml"] ?? "", database.table);

  const replicas = spec.count("replicas");
  if (replicas === 0) spec.say("warning", "replicas", "no controller will run", "set it to 1, unless that is meant");
  const { volumes, volumeMounts } = database;
  const migration = volumeMounts.length > 0 ? [{ name: "run-migration", volumeMounts }] : [];
  const template = podTemplate(draft, {
    metadata: podMetadata(part),
    containers: [
      {
        name: NAME,
        env: spec.shapes<EnvVar>("additionalEnv", "EnvVar"),
        resources: spec.shape("resources", "ResourceRequirements"),
        volumeMounts,
      },
    ],
    extras: extrasOf(draft, spec, stock, "sidecars", "extraVolumes"),
    pod: {
      priorityClassName: spec.text("priorityClassName"),
      affinity: spec.shape("affinity", "Affinity"),
      tolerations: tolerationsOver(stock, spec, "tolerations"),
      initContainers: database.mustMove ? [DATABASE_GUARD] : migration,
      volumes,
    },
  });
  Object.assign(cluster, compact({ controller: compact({ replicas, podTemplate: template }) }));
  return database;
}

type Database = {
  url: string | undefined;
  mustMove: boolean;
  /** `[db]` of linstor.toml, if it is not Zea's own. */
  table?: Written | undefined;
  volumes: Written[];
  volumeMounts: VolumeMount[];
};

function convertDatabase({ kind, name, spec }: Part): Database {
  const key = spec.nameOf("dbConnectionURL", "etcdURL");
  const url = spec.text(key) ?? (kind.endsWith("Set") ? `etcd://${name}-etcd:2379` : undefined);
  const backend = backendOf(url);
  if (backend !== "sql" || describeDatabase(url) === "h2") {
    const mustMove = backend !== "k8s";
    for (const field of ["dbCertSecret", "dbUseClientCert"]) {
      spec.drop(field, "the database in Kubernetes needs no certificates", NO_ACTION);
    }
    if (mustMove) {
      const what =
        backend === "etcd"
          ? "the database is in etcd, which LINSTOR cannot read since 1.34"
          : "the new controller cannot reach this database";
      const message = `${what}. The manifests expect it in Kubernetes, and their controller does not start until it is`;
      spec.say("warning", key, message, "run `zea migrate database` first, while Operator v1 is still installed");
    }
    return { url, mustMove, volumes: [], volumeMounts: [] };
  }

  const message = `the database stays in ${describeDatabase(url)}, so the manifests hold its URL, with any password in it`;
  spec.say("warning", key, message, "keep them secret, or run `zea migrate database` first and convert again");
  const secretName = spec.text("dbCertSecret");
  const client = spec.flag("dbUseClientCert");
  if (client && !secretName) spec.drop("dbUseClientCert", "this had no effect without dbCertSecret", NO_ACTION);
  const file = (name: string): string | undefined => secretName && `${DATABASE_CERTIFICATES}/${name}`;
  return {
    url,
    mustMove: false,
    table: compact({
      connection_url: url,
      ca_certificate: file("ca.crt"),
      client_certificate: client ? file("tls.crt") : undefined,
      client_key_pkcs8_pem: client ? file("tls.key") : undefined,
    }),
    volumes: secretName ? [{ name: "database-tls", secret: { secretName } }] : [],
    volumeMounts: secretName ? [mount("database-tls", DATABASE_CERTIFICATES, READ_ONLY)] : [],
  };
}

/** A patch replaces the whole of linstor.toml, so it starts from the file that Zea would write. */
function convertConfiguration(draft: Draft, spec: Fields, stockText: string, db: Written | undefined): void {
  const stock = parse(stockText);
  const [level, http, https] = [logLevelOf(spec), spec.text("httpBindAddress"), spec.text("httpsBindAddress")];
  if (!stock.https) spec.drop("httpsBindAddress", "this had no effect without HTTPS", NO_ACTION);
  const changes = compact({
    db,
    http: http && { listen_addr: http },
    https: https && stock.https ? { ...(stock.https as Written), listen_addr: https } : undefined,
    logging: level && { linstor_level: level.toUpperCase() },
  });
  if (!changes) return;
  addPatch(draft, patchOf("ConfigMap", CONFIG, { data: { "linstor.toml": stringify({ ...stock, ...changes }) } }));
  if (!http || !isLoopback(http)) return;

  // The kubelet's probes come to the pod's address, where LINSTOR no longer listens.
  const host = http.includes(":") && !http.startsWith("[") ? `[${http}]` : http;
  const probe = {
    httpGet: null,
    exec: { command: ["curl", "-fsS", "--noproxy", "*", `http://${host}:${PORT.api}/health`] },
  };
  const { apiTLS, internalTLS } = draft.cluster;
  const container = { name: NAME, startupProbe: probe, ...(!apiTLS && !internalTLS && { livenessProbe: probe }) };
  addPatch(draft, patchOf("Deployment", NAME, { spec: { template: { spec: { containers: [container] } } } }));
  if (apiTLS) return;
  const message = "the operator and the CSI driver reach the API at the pod's address, where it does not listen";
  spec.say("warning", "httpBindAddress", message, "remove it, or switch on HTTPS");
}

export function isLoopback(address: string): boolean {
  return /^(127\.|localhost$|\[?::1\]?$)/.test(address);
}
