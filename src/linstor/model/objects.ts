/**
 * The fields of LINSTOR's answers that Zea reads, under their names on the wire. LINSTOR leaves out empty lists and
 * maps, hence the defaults. States and kinds are plain strings, because releases add to them.
 */
import * as z from "zod";
import { Code, returnCodeSchema } from "./return-codes.ts";

export const propertiesSchema = z.record(z.string(), z.string());
export type Properties = z.output<typeof propertiesSchema>;

const props = propertiesSchema.default(() => ({}));
const listOf = <T extends z.ZodType>(item: T) => z.array(item).default(() => []);
const words = listOf(z.string());
const kib = z.union([z.number(), z.bigint().transform(Number)]);

export const versionSchema = z.object({
  version: z.string(),
  git_hash: z.string().optional(),
  rest_api_version: z.string().optional(),
});
export type ControllerVersion = z.output<typeof versionSchema>;

const interfaceSchema = z.object({
  name: z.string(),
  /** Compare with `sameAddress`. */
  address: z.string(),
  satellite_port: z.number().optional(),
  satellite_encryption_type: z.string().optional(),
  is_active: z.boolean().default(false),
});

export const nodeSchema = z.object({
  name: z.string(),
  uuid: z.string().optional(),
  type: z.string(),
  flags: words,
  props,
  net_interfaces: listOf(interfaceSchema),
  /** `ONLINE` says that some satellite answers at the address; the property `NodeUname` says which. */
  connection_status: z.string().default("UNKNOWN"),
  storage_providers: words,
  resource_layers: words,
  /** The reasons, by provider kind. */
  unsupported_providers: z.record(z.string(), z.array(z.string())).default(() => ({})),
});
export type LinstorNode = z.output<typeof nodeSchema>;

export const poolSchema = z.object({
  storage_pool_name: z.string(),
  node_name: z.string(),
  provider_kind: z.string(),
  props,
  /** In KiB. Absent while the satellite is offline or until it is first measured; 0 once it has failed; about 2^63 if diskless. */
  free_capacity: kib.optional(),
  total_capacity: kib.optional(),
  /** The shared space's name, or `<node>;<pool>` for a pool that is not shared. */
  free_space_mgr_name: z.string().optional(),
  external_locking: z.boolean().default(false),
  reports: listOf(returnCodeSchema),
});
export type LinstorPool = z.output<typeof poolSchema>;

export const isThin = ({ provider_kind }: LinstorPool): boolean => provider_kind.endsWith("_THIN");
/** Such as `lvm-thin`. */
export const typeOf = ({ provider_kind }: LinstorPool): string => provider_kind.toLowerCase().replaceAll("_", "-");
/** Pools on different nodes with the same value share one backing store. */
export const sharedSpaceOf = ({ free_space_mgr_name: name }: LinstorPool): string | undefined =>
  name && !/[;:]/.test(name) ? name : undefined;
export const isConnected = ({ reports }: LinstorPool): boolean =>
  !reports.some(({ code }) => code === Code.notConnected);

/** Towards one peer: `Established`, or such as `SyncSource` and `SyncTarget` with how far the resync is. */
const replicationSchema = z.object({
  replication_state: z.string().optional(),
  done_percentage: z.number().optional(),
});

export const resourceSchema = z.object({
  name: z.string(),
  node_name: z.string(),
  flags: words,
  props,
  /** In milliseconds since 1970. */
  create_timestamp: z.number().optional(),
  /** Absent while the satellite is offline. */
  state: z.object({ in_use: z.boolean().optional() }).optional(),
  /** `drbd` is absent for a volume that is not replicated, and `connections` while the satellite is offline. */
  layer_object: z
    .object({
      drbd: z
        .object({
          connections: z
            .record(z.string(), z.object({ connected: z.boolean().default(false), message: z.string().optional() }))
            .optional(),
          /** The number by which its peers know it. */
          node_id: z.number().optional(),
          /** `CLIENT` marks a diskless node without a vote. */
          flags: z.array(z.string()).optional(),
          /** 0 unless DRBD there has quorum and an up-to-date disk within reach, and does not force I/O errors. */
          promotion_score: z.number().optional(),
        })
        .optional(),
    })
    .optional(),
  volumes: listOf(
    z.object({
      volume_number: z.number(),
      storage_pool_name: z.string().optional(),
      provider_kind: z.string().optional(),
      allocated_size_kib: kib.optional(),
      state: z
        .object({
          disk_state: z.string().optional(),
          replication_states: z.record(z.string(), replicationSchema).optional(),
        })
        .optional(),
    }),
  ),
});
/** One node's replica of a volume. */
export type LinstorResource = z.output<typeof resourceSchema>;

export const snapshotSchema = z.object({
  name: z.string(),
  resource_name: z.string(),
  nodes: words,
  flags: words,
  snapshot_definition_props: props,
});
export type LinstorSnapshot = z.output<typeof snapshotSchema>;

export const resourceDefinitionSchema = z.object({
  name: z.string(),
  resource_group_name: z.string().optional(),
  flags: words,
  props,
  /** From the top, such as `DRBD` and `STORAGE`. */
  layer_data: z.array(z.object({ type: z.string() })).optional(),
  volume_definitions: listOf(
    z.object({
      volume_number: z.number(),
      size_kib: kib,
      props: propertiesSchema.optional(),
      flags: z.array(z.string()).optional(),
    }),
  ),
});
export type ResourceDefinition = z.output<typeof resourceDefinitionSchema>;

export const selectFilterSchema = z.object({
  place_count: z.number().optional(),
  storage_pool_list: z.array(z.string()).optional(),
  /** Each is the key of a node's property, or `KEY=VALUE`. */
  replicas_on_same: z.array(z.string()).optional(),
  replicas_on_different: z.array(z.string()).optional(),
  x_replicas_on_different_map: z.record(z.string(), z.number()).optional(),
  layer_stack: z.array(z.string()).optional(),
  not_place_with_rsc_regex: z.string().optional(),
  diskless_on_remaining: z.boolean().optional(),
});

export const resourceGroupSchema = z.object({
  name: z.string(),
  props,
  select_filter: selectFilterSchema.optional(),
});
export type ResourceGroup = z.output<typeof resourceGroupSchema>;

export const connectionSchema = z.object({ node_a: z.string(), node_b: z.string(), props });
export type NodeConnection = z.output<typeof connectionSchema>;
