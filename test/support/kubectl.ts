import type { ControlPlane } from "../../src/sandbox/control-plane.ts";

export function forTests(plane: ControlPlane) {
  return {
    ...plane,
    /** Gives the standard output, or rejects with kubectl's message. */
    kubectl: (...args: string[]) => plane.kubectl(args),
    /** Server-side apply with strict field validation. */
    apply: (...items: object[]) =>
      plane.kubectl(
        ["apply", "--server-side", "--force-conflicts", "--validate=strict", "--filename=-"],
        JSON.stringify({ apiVersion: "v1", kind: "List", items }),
      ),
    /** `kubectl get ARGS`, parsed. */
    get: async (...args: string[]) => JSON.parse(await plane.kubectl(["get", "--output=json", ...args])),
  };
}
