// The chart's values.schema.json. It refuses unknown keys, so that a misspelt value is never passed over.
import { clusterKind } from "../../src/api/cluster.ts";
import { configurationKind } from "../../src/api/configuration.ts";
import { connectionKind } from "../../src/api/connection.ts";
import { type Schema, schemaOf } from "../../src/api/crds.ts";
import type { KindDefinition } from "../../src/api/fields.ts";
import { isRecord } from "../../src/kube/model/object.ts";

type Json = { type?: string | string[]; [keyword: string]: unknown };
type Fields = Record<string, Json>;

const fields = (properties: Fields, ...required: string[]): Json => ({
  type: "object",
  additionalProperties: false,
  properties,
  ...(required.length > 0 && { required }),
});
/** A key with nothing after it is null, and TopoLVM's values are full of those. */
const orNull = (schema: Json): Json => ({ ...schema, type: [schema.type ?? [], "null"].flat() });
const listOf = (items: Json): Json => orNull({ type: "array", items });
const mapOf = (values: Json): Json => orNull({ type: "object", additionalProperties: values });
const each = (keys: string, schema: Json): Fields => Object.fromEntries(keys.split(" ").map((key) => [key, schema]));
const matching = (pattern: string): Json => ({ type: "string", pattern });
const atLeast = (minimum: number): Json => ({ type: "integer", minimum });

const flag: Json = { type: "boolean" };
const text: Json = { type: "string" };
const NAME = "[a-z0-9]([-.a-z0-9]*[a-z0-9])?";
const name = matching(`^${NAME}$`);
const nameOrEmpty = orNull(matching(`^(${NAME})?$`));
const path = matching("^/.+");
const texts = listOf(text);
const labels = mapOf(text);
const enabled = fields({ enabled: flag }, "enabled");
/** Kubernetes' own types, which the API server checks. */
const object = orNull({ type: "object" });
const objects = listOf({ type: "object" });
const resources = orNull(
  fields({ ...each("requests limits", mapOf({ type: ["string", "number"] })), claims: objects }),
);
const parameters = mapOf({ type: ["string", "number", "boolean"] });
/** TopoLVM's, and accepted whatever it holds. The templates refuse or mention it where that matters. */
const unused: Json = {};

const placement: Fields = { nodeSelector: labels, tolerations: objects, affinity: object };
const workload: Fields = {
  ...placement,
  ...each("labels podLabels podAnnotations", labels),
  args: texts,
  priorityClassName: nameOrEmpty,
  updateStrategy: object,
};
const deployment: Fields = {
  ...workload,
  ...each("minReadySeconds terminationGracePeriodSeconds", orNull(atLeast(0))),
  replicaCount: atLeast(0),
  podDisruptionBudget: enabled,
};
const storageClass: Fields = {
  ...each("labels annotations", labels),
  ...each("isDefaultClass allowVolumeExpansion", orNull(flag)),
  reclaimPolicy: { enum: ["Delete", "Retain", "", null] },
  volumeBindingMode: { enum: ["WaitForFirstConsumer", "Immediate", "", null] },
  mountOptions: texts,
  allowedTopologies: objects,
};

const scraping: Fields = {
  ...each("interval scrapeTimeout", orNull(matching("^(\\d+(ms|[smhdwy]))*$"))),
  ...each("relabelings metricRelabelings", objects),
};

function monitoring(): Json {
  const part: Fields = { enabled: flag, namespace: nameOrEmpty, labels };
  return fields({
    ...part,
    podMonitors: fields({ ...part, ...scraping }),
    rules: fields({ ...part, disabled: texts, alertLabels: labels, runbookUrl: matching("^(https?://[^#{}]+)?$") }),
    dashboard: fields({ ...part, annotations: labels }),
  });
}

/** A CRD's schema, closed to unknown fields. Null stands for absent, as it does for the API server. */
function closed({ type, properties, additionalProperties, items, required, enum: choices }: Schema): Json {
  const defaulted = (key: string): boolean => properties?.[key]?.default !== undefined;
  return {
    ...(type && orNull({ type })),
    ...(choices && { enum: [...choices, null] }),
    ...(items && { items: closed(items) }),
    ...(additionalProperties && { additionalProperties: closed(additionalProperties) }),
    ...(required && { required: required.filter((key) => !defaulted(key)) }),
    ...(properties && {
      additionalProperties: false,
      properties: Object.fromEntries(Object.entries(properties).map(([key, field]) => [key, closed(field)])),
    }),
  };
}

function resource(kind: KindDefinition): Fields {
  return { name, ...each("labels annotations", labels), spec: closed(schemaOf(kind).properties?.spec ?? {}) };
}

function replicated(): Json {
  return fields({
    ...each("enabled applyCRDs", flag),
    operator: fields({ ...deployment, env: objects, resources }),
    cluster: fields({ enabled: flag, ...resource(clusterKind) }, "name"),
    passphrase: orNull(text),
    satelliteConfigurations: listOf(fields(resource(configurationKind), "name", "spec")),
    nodeConnections: listOf(fields(resource(connectionKind), "name", "spec")),
    storageClasses: listOf(fields({ name, parameters, ...storageClass }, "name")),
  });
}

function deviceClass(): Json {
  const size: Json = { type: "number", minimum: 0 };
  const is = (type: string): Json => ({ required: ["type"], properties: { type: { const: type } } });
  // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
  const when = (condition: Json, ...required: string[]): Json => ({ if: condition, then: { required } });
  return {
    ...fields(
      {
        name: matching("^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$"),
        type: { enum: ["thick", "thin", "file", "", null] },
        default: orNull(flag),
        "volume-group": text,
        "disk-selector": orNull(
          fields({
            "min-size": text,
            "max-size": text,
            rotational: flag,
            model: text,
            "stable-name": text,
            "add-new-disks": flag,
          }),
        ),
        "spare-gb": orNull(size),
        stripe: orNull(atLeast(0)),
        "stripe-size": orNull({ type: ["string", "integer"] }),
        "lvcreate-options": texts,
        "thin-pool": orNull(
          fields(
            {
              name: text,
              "overprovision-ratio": { type: "number", minimum: 1 },
              "require-zeroing": { type: "boolean" },
            },
            "name",
            "overprovision-ratio",
          ),
        ),
        file: fields(
          { directory: path, "size-gb": size, "freeze-seconds": { type: "number", minimum: 1, maximum: 86_400 } },
          "directory",
          "size-gb",
        ),
      },
      "name",
    ),
    allOf: [when(is("file"), "file"), when(is("thin"), "thin-pool"), when({ not: is("file") }, "volume-group")],
  };
}

function local(): Json {
  const extras = each("initContainers additionalContainers", objects);
  const nodeSet: Fields = {
    ...placement,
    deviceClasses: { type: "array", items: deviceClass() },
    lvcreateOptionClasses: listOf(fields({ name: text, options: texts }, "name")),
    additionalLVMDYamlContent: object,
    socketName: unused,
  };
  const containers = (schema: Json): Json =>
    orNull(
      fields({
        ...each("topolvm_node topolvm_controller csi_snapshotter", schema),
        ...each("lvmd csi_registrar liveness_probe csi_provisioner csi_resizer topolvm_scheduler", unused),
      }),
    );
  const podMonitor = fields({ enabled: flag, namespace: nameOrEmpty, additionalLabels: labels, ...scraping });
  const prometheus = orNull(fields({ podMonitor: orNull(podMonitor) }));
  const timings = "initialDelaySeconds periodSeconds timeoutSeconds failureThreshold";
  return fields({
    ...each("enabled useLegacy", flag),
    crd: orNull(fields({ annotations: labels })),
    lvmd: fields({
      ...nodeSet,
      ...extras,
      ...each("env additionalVolumes", objects),
      managed: flag,
      additionalConfigs: listOf(fields(nodeSet, "deviceClasses")),
      ...each("args volumes volumeMounts securityContext priorityClassName updateStrategy podLabels labels", unused),
      ...each("profiling metrics prometheus", unused),
    }),
    node: fields({
      ...workload,
      ...extras,
      ...each("additionalVolumes additionalVolumeMounts volumes", objects),
      ...each("lvmdSocket kubeletWorkDirectory", path),
      ...each("securityContext podSecurityContext volumeMounts", object),
      prometheus,
      lvmMode: { enum: ["host", "image"] },
      ...each("lvmdEmbedded createDirectories", flag),
      metrics: fields({ enabled: flag, annotations: labels }, "enabled"),
      profiling: unused,
    }),
    controller: fields({
      ...deployment,
      ...extras,
      affinity: orNull({ type: ["object", "string"] }),
      nodeCleanup: flag,
      nodeFinalize: fields({ skipped: flag }),
      storageCapacityTracking: enabled,
      volumes: objects,
      prometheus,
      ...each("securityContext leaderElection profiling", unused),
    }),
    snapshot: fields({ enabled: { enum: [true, false, "auto"] } }),
    resources: { ...containers(resources), type: "object" },
    env: containers(objects),
    livenessProbe: containers(orNull(fields(each(timings, orNull(atLeast(0)))))),
    storageClasses: listOf(
      fields(
        {
          name,
          storageClass: orNull(
            fields({
              ...storageClass,
              fsType: { enum: ["ext4", "xfs", "btrfs", "", null] },
              additionalParameters: parameters,
            }),
          ),
        },
        "name",
      ),
    ),
    priorityClass: fields({ enabled: flag, name, value: { type: "integer", maximum: 1_000_000_000 } }),
    ...each("image scheduler webhook securityContext cert-manager", object),
    ...each("nameOverride fullnameOverride", unused),
  });
}

/** To Helm, a key with nothing after it removes the default. That is refused wherever null is not a value. */
function requireDefaults(schema: Json, defaults: unknown): Json {
  if (!schema.properties || !isRecord(defaults)) return schema;
  const properties = { ...(schema.properties as Fields) };
  const required = new Set((schema.required ?? []) as string[]);
  for (const [key, value] of Object.entries(defaults)) {
    const field = properties[key];
    if (!field) throw new Error(`values.yaml has ${key}, and the schema does not`);
    properties[key] = requireDefaults(field, value);
    if (!field.type?.includes("null")) required.add(key);
  }
  return { ...schema, properties, required: [...required] };
}

/** `defaults` is the content of values.yaml. */
export function valuesSchema(defaults: unknown): Json {
  const place = matching("^([A-Za-z0-9\\[][-A-Za-z0-9_.:/\\]]*[A-Za-z0-9\\]])?$");
  const schema = fields({
    image: fields(
      {
        ...each("registry mirror", place),
        repository: matching("^[a-z0-9][-a-z0-9_./]*$"),
        tag: matching("^([A-Za-z0-9_][-A-Za-z0-9_.]{0,127})?$"),
        digest: matching("^(sha256:[0-9a-f]{64})?$"),
        pullPolicy: { enum: ["Always", "IfNotPresent", "Never", ""] },
        pullSecrets: listOf({ ...fields({ name }, "name"), ...name, type: ["string", "object"] }),
      },
      "repository",
    ),
    replicated: replicated(),
    local: local(),
    protect: fields({ enabled: flag, controller: fields({ ...deployment, resources }) }),
    snapshotController: fields({ ...each("enabled crds", flag), image: text, ...deployment, resources }),
    backup: fields({
      enabled: flag,
      schedule: matching("^(@.+|\\S+( +\\S+){4})$"),
      timeZone: text,
      keep: atLeast(1),
      skipDatabase: flag,
      s3: fields({
        url: matching("^(s3://.+)?$"),
        endpoint: matching("^(https?://.+)?$"),
        region: text,
        ...each("credentialsSecret caConfigMap", nameOrEmpty),
      }),
      ...each("existingClaim passphraseSecret", nameOrEmpty),
      recipients: listOf(matching("^age1[a-z0-9]+$")),
      resources,
      ...placement,
    }),
    monitoring: monitoring(),
    networkPolicy: fields({ enabled: flag, ...each("webhookFrom metricsFrom", objects) }),
    teams: fields(each("aggregateRoles readLeases", flag)),
    admissionPolicies: fields(each("deletionProtection localNode failover restoredVolumes", flag)),
    podSecurityContext: object,
    // Helm adds these for the subchart, and a parent chart may add a condition.
    ...each("global piraeus-crds", object),
    enabled: flag,
  });
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    $comment: "Generated by `npm run generate` from scripts/install/values-schema.ts. Do not edit.",
    ...requireDefaults(schema, defaults),
  };
}
