/** What the CSI controller and the CSI node plugin have in common. */
import type { Container, Probe, VolumeMount } from "../../kube/model/types.generated.ts";
import { type Flag, flag, httpProbe, RESTRICTED_CONTEXT, withFlags } from "../pod.ts";

export const CSI_ADDRESS = flag("csi-address", "ADDRESS", "/csi/csi.sock");
export const VERBOSE = flag("v", "VERBOSE", "5");
export const PROPERTY_NAMESPACE = flag("property-namespace", "PROPERTY_NAMESPACE", "Aux/topology");
export const TOPOLOGY = [PROPERTY_NAMESPACE, flag("label-by-storage-pool", "LABEL_BY_STORAGE_POOL", "false")];

export function csiProbe(port: string | number, path = "/healthz"): Probe {
  return httpProbe(path, port, { initialDelaySeconds: 5, timeoutSeconds: 5 });
}

export function csiPlugin(flags: Flag[], more: Partial<Container>): Container {
  return withFlags(
    {
      name: "linstor-csi",
      image: "linstor-csi",
      ports: [{ name: "healthz", containerPort: 9808 }],
      livenessProbe: csiProbe("healthz"),
      ...more,
    },
    [{ arg: "--csi-endpoint=unix://$(ADDRESS)", env: CSI_ADDRESS.env }, ...flags],
  );
}

export function sidecar(
  name: string,
  volumeMounts: VolumeMount[],
  flags: Flag[],
  more?: Partial<Container>,
): Container {
  return withFlags({ name, image: name, securityContext: RESTRICTED_CONTEXT, volumeMounts, ...more }, flags);
}
