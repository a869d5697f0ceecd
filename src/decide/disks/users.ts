/** Pools and device classes as users of disks, and when their selectors look at a node. */

import type { DiskSelector } from "../../api/disks.ts";
import type { DeviceClass } from "../../api/lvmd/config.ts";
import { describePool, type StoragePool, typesOf } from "../../api/pool.ts";
import type { Node } from "../../kube/model/types.generated.ts";
import { digestOf } from "../../render/names.ts";
import type { DiskUser } from "./judge.ts";

/** On a Node. Each new value makes Zea look for disks again. */
export const SCAN_DEVICES = "zea.piraeus.io/scan-devices";

/** Stands for the disks of a node that could not be looked at. */
export const ANY_SELECTED = "each disk that the selector matches";

export const poolUser = (name: string): string => `pool ${name}`;
export const classUser = (name: string): string => `device class ${name}`;

/** In the order in which they may choose. None is settled, and none has members. */
export function usersOf(pools: StoragePool[] = [], classes: DeviceClass[] = []): DiskUser[] {
  const fresh = { members: [], settled: false };
  return [
    ...pools
      .filter((pool) => typesOf(pool).length === 1)
      .map((pool) => ({
        ...fresh,
        name: poolUser(pool.name),
        devices: describePool(pool).devices,
        selector: pool.source?.selector,
      })),
    ...classes.flatMap((one) =>
      "group" in one ? [{ ...fresh, name: classUser(one.name), devices: [], selector: one.selector }] : [],
    ),
  ];
}

/** A selector that found nothing is not tried again until this changes, which takes a person's word. */
export function lookOf(selector: DiskSelector, node: Node): string {
  return digestOf(JSON.stringify([Object.entries(selector).sort(), node.metadata?.annotations?.[SCAN_DEVICES]]));
}

export const LOOK_AGAIN = `\`zea node disks\` says why; to look again, change the selector or the Node's annotation ${SCAN_DEVICES}`;
