import { version } from "../runtime/version.ts";
import {
  PluginCapability_VolumeExpansion_Type as Expansion,
  Identity,
  PluginCapability_Service_Type as Service,
} from "./csi.generated.ts";
import { type Implementation, implement } from "./server.ts";

/** The same on the node and in the controller, as CSI requires. */
export function identityService(driver: string, ready: () => boolean): Implementation {
  return implement(Identity, {
    getPluginInfo: () => ({ name: driver, vendorVersion: version }),
    getPluginCapabilities: () => ({
      capabilities: [
        { type: { case: "service", value: { type: Service.CONTROLLER_SERVICE } } },
        { type: { case: "service", value: { type: Service.VOLUME_ACCESSIBILITY_CONSTRAINTS } } },
        { type: { case: "volumeExpansion", value: { type: Expansion.ONLINE } } },
      ],
    }),
    probe: () => ({ ready: ready() }),
  });
}
