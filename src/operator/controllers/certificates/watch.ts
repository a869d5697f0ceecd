/** Watches for the controllers that render workloads. */

import type { Stored } from "../../../kube/resources.ts";
import { autoTlsOf } from "../../../render/auto-tls.ts";
import { AUTO_TLS_SECRETS, COMPONENT } from "../../../render/names.ts";
import { sourcesOf, type Workload } from "../../../render/pod-template.ts";
import type { State } from "../../manager/context.ts";
import { onChange, onPodChange } from "../../manager/watch.ts";
import { ALL_AT_ONCE, awaitedSecrets } from "./switch-over.ts";

const sources = new WeakMap<object, string[]>();

function reads(workload: Stored<Workload>, source: string): boolean {
  const spec = workload.spec?.template?.spec;
  if (!sources.has(workload))
    sources.set(workload, spec ? sourcesOf(spec).map(({ kind, name }) => `${kind}/${name}`) : []);
  return sources.get(workload)?.includes(source) ?? false;
}

/** Calls `listener` for each workload whose certificates have changed, with its satellite if it belongs to one. */
export function onCertificateChange({ caches }: State, listener: (satellite: string | undefined) => void): void {
  for (const cache of [caches.secrets, caches.foreignConfigMaps]) {
    onChange(cache, (name, current, previous) => {
      if (previous && current?.digest === previous.digest) return;
      for (const workload of [...caches.deployments.list(), ...caches.daemonSets.list()] as Stored<Workload>[]) {
        const owner = workload.metadata.ownerReferences?.[0];
        if (reads(workload, `${cache.resource.kind}/${name}`))
          listener(owner?.kind === "LinstorSatellite" ? owner.name : undefined);
      }
    });
  }
}

/** Calls `listener` when the switch to TLS can go on: the Secrets have been issued, or the LINSTOR controller has switched. */
export function onTlsProgress(state: State, listener: () => void): void {
  const { caches } = state;
  onChange(caches.secrets, (name, _current, previous) => {
    if (!previous && AUTO_TLS_SECRETS.includes(name) && !awaitedSecrets(state, caches.cluster())) listener();
  });
  onChange(caches.deployments, (name, current, previous) => {
    const [now, before] = [autoTlsOf(current), autoTlsOf(previous)];
    const isNew = !previous && name === COMPONENT.controller;
    if (isNew || now.api !== before.api || now.internal !== before.internal) listener();
  });
}

/** Calls `listener` for each change of a node plugin while they are replaced at once, so that their usual pace returns. */
export function onPluginReplacement({ caches }: State, listener: () => void): void {
  onPodChange(caches, COMPONENT.csiNode, () => {
    const strategy = caches.daemonSets.get(COMPONENT.csiNode)?.spec?.updateStrategy;
    if (strategy?.rollingUpdate?.maxUnavailable === ALL_AT_ONCE) listener();
  });
}
