/** Local volumes, from what each node reports of its device classes and from the LogicalVolumes. */

import { homeOf, type LocalDriver, localNames } from "../../api/local-names.ts";
import { isMissing, type LogicalVolume } from "../../api/logical-volume.ts";
import { type ClassReport, classIn, deviceClassOf, freeBytesIn, type StorageReport } from "../../api/storage-report.ts";
import { localReports } from "../../cluster/nodes.ts";
import { LABEL } from "../../render/names.ts";
import { some } from "../../runtime/model/words.ts";
import { deviceClassReason, unknownDeviceClass } from "../class-rules.ts";
import { sizeText } from "../words.ts";
import { type Cause, cause, causeFrom, kubectl, kubectlOn, leadingTo, zea } from "./cause.ts";
import {
  type Claim,
  type Facts,
  LOCAL_CONTROLLER,
  LOCAL_NODE,
  type Node,
  type PersistentVolume,
  type StorageClass,
} from "./facts.ts";
import { isHeld, nodeFault, pluginFault } from "./hosts.ts";
import { showClass } from "./placement.ts";

export function reportOn(facts: Facts, driver: LocalDriver, name: string): StorageReport | undefined {
  return localReports(facts.storageNode(name).node).find((one) => one.driver === driver)?.report;
}

export function reportFault(node: string, report: StorageReport | undefined): Cause | undefined {
  if (!report?.problem) return undefined;
  return cause("NodeStorageFailed", `node/${node}`, { node, detail: report.problem });
}

export function classFault(node: string, found: ClassReport | undefined): Cause | undefined {
  if (!found?.problem) return undefined;
  return cause(deviceClassReason(found.dataPercent, found.metadataPercent), `deviceclass/${node}/${found.name}`, {
    name: `${found.name} on ${node}`,
    detail: found.problem,
  });
}

export function volumeFault(volume: LogicalVolume | null | undefined): Cause | undefined {
  if (!volume?.status?.code) return undefined;
  const detail = volume.status.message ?? "";
  const object = `logicalvolume/${volume.metadata.name}`;
  const show = kubectlOn("get", "logicalvolume", volume, "-o", "yaml");
  if (!isMissing(volume)) return cause("LocalVolumeFailed", object, { detail, node: volume.spec.nodeName }, show);
  return cause("VolumeLost.local", object, { detail }, show, zea("why", "node", volume.spec.nodeName));
}

/** Causes for a local volume that exists. A device class that takes no new volumes does not block existing ones. */
export function localCauses(facts: Facts, driver: LocalDriver, pv: PersistentVolume): Cause[] {
  const volume = facts.backing(pv).logicalVolume;
  const node = homeOf(pv) ?? volume?.spec.nodeName;
  if (!node) return [];
  const effect = `${pv.metadata.name} is a local volume there, with no copy elsewhere`;
  const down = nodeFault(facts, node);
  if (down) return [leadingTo(effect, down)];
  const report = reportOn(facts, driver, node);
  const own = volumeFault(volume);
  const lost = own?.reason === "VolumeLost" ? own : undefined;
  const below = reportFault(node, report) ?? (volume && classFault(node, classIn(report, deviceClassOf(volume))));
  if (below) return [leadingTo(lost?.message ?? effect, below, Boolean(lost))];
  return lost ? [lost] : [];
}

/** Why none of `nodes` takes a new volume. */
export function localPlacementCauses(
  facts: Facts,
  driver: LocalDriver,
  { claim, storageClass, bytes, nodes }: { claim: Claim; storageClass: StorageClass; bytes: number; nodes: Node[] },
): Cause[] {
  const object = `storageclass/${storageClass.metadata.name}`;
  const shared = claim.spec?.accessModes?.find((mode) => mode.endsWith("Many"));
  if (shared) {
    return [
      cause(
        "AccessModeUnsupported",
        `pvc/${claim.metadata.name}`,
        { claim: claim.metadata.name, mode: shared },
        kubectl("get", "storageclasses"),
      ),
    ];
  }
  const wanted = storageClass.parameters?.[localNames(driver).deviceClass] ?? "";
  const label = wanted ? `device class ${wanted}` : "default device class";
  const reports = nodes.flatMap(({ metadata: { name } }) => {
    const report = reportOn(facts, driver, name);
    return report ? [{ name, report }] : [];
  });
  // TopoLVM's own node process writes no report, so such a node may well have room. Zea's controller does not use
  // one, and a node process of Zea's that was stopped leaves the same annotations.
  const { capacityPrefix, report: reportKey } = localNames(driver);
  const isForeign = ({ metadata: { annotations = {} } }: Node): boolean =>
    !annotations[reportKey] && Object.keys(annotations).some((key) => key.startsWith(capacityPrefix));
  const zeaLeads = facts.leases?.some((one) => one.metadata?.name === LOCAL_CONTROLLER && isHeld(facts, one));
  if (nodes.length === 0 || (!zeaLeads && nodes.some(isForeign))) return [];
  if (reports.length === 0) {
    const names = some(nodes.map(({ metadata }) => metadata.name));
    const pods = kubectl("get", "pods", "-n", facts.namespace, "-l", `${LABEL.component}=${LOCAL_NODE}`, "-o", "wide");
    return [cause("NodePluginDown.noReport", LOCAL_NODE, { names }, pods)];
  }
  const having = reports.filter(({ report }) => report.problem || classIn(report, wanted));
  if (having.length === 0) {
    const unknown = unknownDeviceClass(
      wanted,
      reports.flatMap(({ report }) => report.classes),
    );
    return [causeFrom(unknown, object, showClass(storageClass))];
  }
  const ownName = `pvc-${claim.metadata.uid}`;
  const judged = having.map(({ name, report }) => {
    const others = (facts.logicalVolumes ?? []).filter(
      (one) => one.spec.nodeName === name && one.metadata.name !== ownName,
    );
    const fault =
      nodeFault(facts, name) ??
      reportFault(name, report) ??
      pluginFault(facts, driver, name) ??
      classFault(name, classIn(report, wanted));
    return { name, fault, free: freeBytesIn(report, wanted, others) };
  });
  const [best] = judged.filter(({ fault }) => !fault).sort((a, b) => b.free - a.free);
  if (best && best.free >= bytes) return [];
  const effect = `no node can take ${sizeText(bytes)} for ${claim.metadata.name}`;
  const causes = judged.flatMap(({ fault }) => (fault ? [leadingTo(effect, fault)] : []));
  if (!best) return causes;
  const values = { claim: claim.metadata.name, size: sizeText(bytes), wanted: label };
  return [
    ...causes,
    cause("NoCapacity", object, { ...values, free: sizeText(best.free), node: best.name }, zea("volumes")),
  ];
}
