/** `zea node disks`. */
import { LOCAL_DRIVERS, localNames } from "../../api/local-names.ts";
import type { LinstorSatellite } from "../../api/satellite.ts";
import { reportOf } from "../../api/storage-report.ts";
import type { Connection } from "../../cluster/connection.ts";
import { SATELLITES } from "../../cluster/kinds.ts";
import { type Unseen, unseenOf } from "../../cluster/unseen.ts";
import { type DiskVerdict, judgeDisk, stableNameOf } from "../../decide/disks/judge.ts";
import { classUser, poolUser } from "../../decide/disks/users.ts";
import { wantedPools } from "../../decide/pools/pools.ts";
import { sizeText } from "../../diagnose/words.ts";
import { unlessAbsent } from "../../kube/client.ts";
import type { Named } from "../../kube/model/object.ts";
import type { Node } from "../../kube/model/types.generated.ts";
import { kinds } from "../../kube/resources.ts";
import { sameName } from "../../linstor/model/address.ts";
import { foundNothing } from "../../operator/controllers/registration/pools/selector.ts";
import { mapAtOnce } from "../../runtime/at-once.ts";
import { counted } from "../../runtime/model/words.ts";
import { type DiagnoseFlags, present } from "../diagnose/command.ts";
import { type Screen, toned } from "../diagnose/screen.ts";
import { classesIn, surveyNode } from "./survey.ts";

/** docs/reference/json.md describes it. */
type Row = Omit<DiskVerdict, "reason"> & {
  node: string;
  name: string;
  reason: DiskVerdict["reason"] | "Missing";
  path?: string;
  sizeBytes?: number;
  rotational?: boolean;
  model?: string | undefined;
  serial?: string | undefined;
};

const localClassesOf = (node: Node) =>
  LOCAL_DRIVERS.flatMap((driver) => reportOf(node, localNames(driver))?.classes ?? []);

async function settledOn(connection: Connection, node: Node & Named, satellite?: LinstorSatellite): Promise<string[]> {
  const classes = localClassesOf(node).flatMap(({ name, problem }) => (problem ? [classUser(name)] : []));
  const pools = wantedPools(
    satellite?.spec?.storagePools?.filter(({ source }) => source?.selector),
    node,
  );
  if (pools.length === 0) return classes;
  return connection.linstor(async (linstor) => {
    const props = (await linstor.getNode(node.metadata.name))?.props;
    const known = props ? await linstor.listPools(node.metadata.name, { cached: true }) : [];
    const settled = pools.filter(
      (pool) =>
        known.some((one) => sameName(one.storage_pool_name, pool.name)) ||
        (props && foundNothing({ node, props }, pool)),
    );
    return [...classes, ...settled.map(({ name }) => poolUser(name))];
  });
}

/** Those that ask together share one list of the PersistentVolumes. */
const AT_ONCE = 50;

export async function showDisks(connection: Connection, only: string | undefined, flags: DiagnoseFlags): Promise<void> {
  const { client, namespace } = connection;
  const satellites = (await unlessAbsent(client.list(SATELLITES))) ?? [];
  const satelliteOf = ({ metadata }: Named) => satellites.find((one) => one.metadata.name === metadata.name);
  const nodes = (await client.list(kinds.Node)).filter((node) =>
    only ? node.metadata.name === only : satelliteOf(node) || localClassesOf(node).length > 0,
  );
  if (only && nodes.length === 0) throw new Error(`there is no node ${only}; see \`kubectl get nodes\``);
  const classesOf = classesIn(
    await client.list(kinds.ConfigMap, { namespace }),
    await client.list(kinds.DaemonSet, { namespace }),
  );

  const unseen: Unseen[] = [];
  const rowsOf = async (node: Node & Named): Promise<Row[]> => {
    const [at, satellite] = [{ node: node.metadata.name }, satelliteOf(node)];
    const missing = (satellite?.status?.disks ?? []).flatMap(({ pool, state, ...disk }): Row[] =>
      state === "Missing"
        ? [{ ...at, ...disk, reason: state, why: `pool ${pool} has lost it`, user: poolUser(pool) }]
        : [],
    );
    try {
      const survey = await surveyNode(
        connection,
        node,
        satellite,
        classesOf(node),
        await settledOn(connection, node, satellite),
      );
      const present = survey.disks.map((disk): Row => {
        const { path, sizeBytes, rotational, model, serial } = disk;
        return {
          ...at,
          name: stableNameOf(disk),
          path,
          sizeBytes,
          rotational,
          model,
          serial,
          ...judgeDisk(disk, survey),
        };
      });
      return [...missing, ...present];
    } catch (error) {
      unseen.push(unseenOf("devices", `the disks of ${at.node}`, error));
      return missing;
    }
  };
  const disks = (await mapAtOnce(nodes, AT_ONCE, rowsOf)).flat();
  const isLost = disks.some(({ reason }) => reason === "Missing");
  const report = { disks, unseen };
  present(flags, report, isLost, (screen) => draw(screen, disks));
}

function draw(screen: Screen, disks: Row[]): void {
  const shown = disks.filter(({ reason }) => reason !== "Virtual");
  const tones = { Missing: "bad", Unreadable: "bad", Selected: "warn", Member: "good" } as const;
  for (const node of new Set(shown.map((one) => one.node))) {
    screen.heading(node);
    for (const { name, path, sizeBytes, rotational, model, serial, reason, why } of shown.filter(
      (one) => one.node === node,
    )) {
      const size = sizeBytes !== undefined && `${sizeText(sizeBytes)} ${rotational ? "HDD" : "SSD"}`;
      const facts = [path !== name && path, size, model, serial && `serial ${serial}`].filter(Boolean).join(", ");
      screen.line(`  ${name}  `, toned("dim", facts));
      screen.line("    ", toned(tones[reason as keyof typeof tones], reason), `: ${why}`);
    }
  }
  if (shown.length === 0) screen.line("No disks.");
  if (shown.length < disks.length)
    screen.gap().paragraph(`Not shown, and never selected: ${counted(disks.length - shown.length, "virtual device")}.`);
}
