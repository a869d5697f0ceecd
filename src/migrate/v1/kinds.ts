/** The kinds of Piraeus Operator v1, under every name that they have had. */
export const V1_GROUPS = ["piraeus.linbit.com", "linstor.linbit.com"];

/** Within a role, the newest name comes first. */
export const V1_KINDS = {
  controller: ["LinstorController", "LinstorControllerSet", "PiraeusControllerSet"],
  satellites: ["LinstorSatelliteSet", "LinstorNodeSet", "PiraeusNodeSet"],
  csi: ["LinstorCSIDriver"],
};

export type Role = keyof typeof V1_KINDS;

export function inV1Group(apiVersion: unknown): boolean {
  return typeof apiVersion === "string" && V1_GROUPS.some((group) => apiVersion.startsWith(`${group}/`));
}

export function roleOf(kind: unknown): Role | undefined {
  return (Object.keys(V1_KINDS) as Role[]).find((role) => V1_KINDS[role].some((name) => name === kind));
}
