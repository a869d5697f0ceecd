/** LINSTOR's `k8s` database: one CRD for each table, of which a cluster can hold only one set. */

import type { KubeClient } from "../../kube/client.ts";
import type { KubeObject } from "../../kube/model/object.ts";
import { kinds, type Resource } from "../../kube/resources.ts";
import { DATABASE_GROUP } from "../../render/names.ts";

/** The ConfigMap, beside the controller, that exists while a move of the database is under way. */
export const MOVE_MARK = "zea-migrate-database";

type Definition = { names: { kind: string; plural: string }; versions: { name: string; storage: boolean }[] };

/** Each at the version in which it is stored, since the others lack fields. */
export async function tablesOf(client: KubeClient): Promise<Resource<KubeObject>[]> {
  return (await client.list(kinds.CustomResourceDefinition))
    .filter(({ metadata }) => metadata.name.endsWith(`.${DATABASE_GROUP}`))
    .map(({ spec }) => {
      const { names, versions } = spec as Definition;
      const apiVersion = `${DATABASE_GROUP}/${versions.find(({ storage }) => storage)?.name}`;
      return { apiVersion, kind: names.kind, plural: names.plural, namespaced: false };
    });
}

/** The rows of these tables, by the tables' plurals. One that does not exist has none. */
export async function rowsOf(client: KubeClient, plurals: string[]): Promise<Map<string, KubeObject[]>> {
  const tables = await tablesOf(client);
  const rows = new Map<string, KubeObject[]>();
  for (const name of plurals) {
    const table = tables.find(({ plural }) => plural === name);
    rows.set(name, table ? await client.list(table) : []);
  }
  return rows;
}
