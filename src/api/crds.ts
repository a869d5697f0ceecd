import * as z from "zod";
import type { KubeObject } from "../kube/model/object.ts";
import { clusterKind } from "./cluster.ts";
import { configurationKind } from "./configuration.ts";
import { connectionKind } from "./connection.ts";
import { group, type KindDefinition, text, zeaGroup } from "./fields.ts";
import { satelliteKind } from "./satellite.ts";
import { scheduleKind } from "./schedule.ts";
import { backupKind, restoreKind, storeKind, targetKind } from "./volume-backups.ts";

/** The part of OpenAPI that the four kinds use. */
export type Schema = {
  type?: "object" | "array" | "string" | "integer" | "boolean";
  description?: string;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema;
  items?: Schema;
  required?: string[];
  nullable?: boolean;
  default?: unknown;
  enum?: string[];
  format?: string;
  minimum?: number;
  minLength?: number;
  maxLength?: number;
  pattern?: string;
  minItems?: number;
  "x-kubernetes-list-map-keys"?: string[];
  "x-kubernetes-preserve-unknown-fields"?: boolean;
};

export const kinds: readonly KindDefinition[] = [clusterKind, configurationKind, satelliteKind, connectionKind];

/** The kinds of `zea.piraeus.io`, which `zea protect-controller` carries out. */
export const protectKinds: readonly KindDefinition[] = [scheduleKind, targetKind, backupKind, restoreKind, storeKind];

const groupOf = (definition: KindDefinition): string => (protectKinds.includes(definition) ? zeaGroup : group);

const schemas = new Map<KindDefinition, Schema>();

/** The kind's OpenAPI schema. It is made once and shared, so treat it as read-only. */
export function schemaOf(definition: KindDefinition): Schema {
  const known = schemas.get(definition);
  if (known) return known;

  const root = z.object({
    apiVersion: text(`Always \`${groupOf(definition)}/v1\`.`),
    kind: text(`Always \`${definition.kind}\`.`),
    // The API server supplies this schema itself, and refuses even a description here.
    metadata: z.custom().meta({ type: "object" }).optional(),
    spec: definition.spec,
    status: definition.status,
  });
  const { description, rules } = definition;
  const schema = z.toJSONSchema(root.meta({ description, ...(rules && { "x-kubernetes-validations": rules }) }), {
    target: "openapi-3.0",
    io: "input",
    unrepresentable: "any",
  }) as Schema;
  schemas.set(definition, schema);
  return schema;
}

/** The CustomResourceDefinitions of the four kinds. */
export function crds(): KubeObject[] {
  return kinds.map((definition) => crdOf(definition, "Cluster"));
}

export function protectCrds(): KubeObject[] {
  return protectKinds.map((definition) => crdOf(definition, definition.forAdministrators ? "Cluster" : "Namespaced"));
}

function crdOf(definition: KindDefinition, scope: "Cluster" | "Namespaced"): KubeObject {
  const { kind, plural, columns } = definition;
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${groupOf(definition)}` },
    spec: {
      group: groupOf(definition),
      names: { kind, listKind: `${kind}List`, plural, singular: kind.toLowerCase() },
      scope,
      versions: [
        {
          name: "v1",
          served: true,
          storage: true,
          subresources: { status: {} },
          additionalPrinterColumns: [
            ...columns,
            { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
          ],
          schema: { openAPIV3Schema: structuredClone(schemaOf(definition)) },
        },
      ],
    },
  };
}
