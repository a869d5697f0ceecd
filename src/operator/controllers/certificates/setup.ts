import type { Stored } from "../../../kube/resources.ts";
import { AUTO_TLS_SECRETS } from "../../../render/names.ts";
import type { CertificateSource } from "../../manager/certificate-sources.ts";
import { ALL, type Manager } from "../../manager/manager.ts";
import { onChange, onChangeOf } from "../../manager/watch.ts";
import { reconcileCertificates } from "./apply.ts";

/** Issues and renews LINSTOR's certificates, and keeps the metric of every certificate's expiry current. */
export function setup(manager: Manager): void {
  const { context } = manager;
  const { caches, metrics } = context;
  const queue = manager.addController({
    name: "certificates",
    holdsReady: "whileBusy",
    reconcile: () => reconcileCertificates(context),
  });
  onChangeOf(
    caches.clusters,
    ({ metadata }) => metadata.generation,
    () => queue.add(ALL),
  );
  onChange(caches.secrets, (name) => {
    if (AUTO_TLS_SECRETS.includes(name)) queue.add(ALL);
  });
  queue.add(ALL);

  const expose = ({ metadata, expires }: Stored<CertificateSource>): void => {
    if (expires) metrics.certificateExpiry.set({ secret: metadata.name }, expires.getTime() / 1000);
  };
  metrics.certificateExpiry.reset();
  caches.secrets.list().forEach(expose);
  for (const cache of [caches.secrets, caches.foreignConfigMaps]) {
    onChange(cache, (secret, current, previous) => {
      if (previous?.expires) metrics.certificateExpiry.remove({ secret });
      if (current) expose(current);
    });
  }
}
