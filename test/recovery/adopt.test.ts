// The order of the steps, and their repetition, against stand-ins. The real bed shows what LINSTOR and DRBD make of them.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { LinstorError } from "../../src/linstor/error.ts";
import { Code } from "../../src/linstor/model/return-codes.ts";
import { adopt } from "../../src/protect/recovery/adopt.ts";

const layout = {
  ...{ resource: "pvc-1", layers: ["DRBD", "STORAGE"], sizeKib: 1024 },
  properties: { "FileSystem/Type": "ext4", "DrbdOptions/Net/protocol": "C", "DrbdOptions/dropped": "x" },
  volumeProperties: { DrbdCurrentGi: "00000000000000F1" },
  group: { name: "sc", filter: {}, properties: { "DrbdOptions/Resource/quorum": "majority" } },
};
const adoption = { replicas: [1, 0].map((nodeId) => ({ node: `node-${nodeId}`, nodeId })), peerSlots: 7, leftOut: [] };

const ZVOLS = "tank/pvc-1_00000\t2097152\t-\n";
/** Of a replica that had a peer and a tie-breaker. */
const SUPERBLOCK = readFileSync(new URL("../fixtures/superblocks/newest.od", import.meta.url), "utf8");

/** It stops answering after `calls`, the last of which takes effect. */
function standIn({ calls = Infinity, replication = "Established" } = {}) {
  const has = { groups: [], definitions: [], replicas: [], whenPlaced: undefined };
  const limit = { calls };
  const [warnings, forgotten] = [[], []];
  function modify({ props }, { override_props = {}, delete_props = [] }) {
    const returnCodes = [{ code: Code.invalidProperty, severity: "error" }];
    if ("DrbdOptions/dropped" in override_props) throw new LinstorError("refused", "", { status: 500, returnCodes });
    Object.assign(props, override_props);
    for (const key of delete_props) delete props[key];
  }
  const methods = {
    listResourceGroups: () => structuredClone(has.groups),
    createResourceGroup: (name) => has.groups.push({ name, props: {} }),
    modifyResourceGroup: (_, change) => modify(has.groups[0], change),
    listResourceDefinitions: () => structuredClone(has.definitions),
    createResourceDefinition: (_, __, ___, props) => has.definitions.push({ props, volume_definitions: [] }),
    modifyResourceDefinition: (_, change) => modify(has.definitions[0], change),
    createVolumeDefinition: (_, size_kib) => has.definitions[0].volume_definitions.push({ size_kib, props: {} }),
    modifyVolumeDefinition: (_, __, change) => modify(has.definitions[0].volume_definitions[0], change),
    listPools: () => [{ storage_pool_name: "p", provider_kind: "ZFS", props: { "StorDriver/StorPoolName": "tank" } }],
    listResources: () => has.replicas,
    createReplicas(_, __, replicas) {
      has.whenPlaced = structuredClone(has.definitions[0]);
      for (const { node, nodeId } of replicas)
        has.replicas.push({
          node_name: node,
          flags: [],
          props: { StorPoolName: "p" },
          layer_object: { drbd: { node_id: nodeId } },
        });
    },
  };
  const limited =
    (method) =>
    async (...args) => {
      const result = limit.calls > 0 && method(...args);
      if (--limit.calls <= 0) throw new Error("cut off");
      return result;
    };
  const status = (id) => ({
    ...{ "node-id": id, role: "Secondary", devices: [{ volume: 0, "disk-state": "UpToDate" }] },
    connections: [
      {
        ...{ "peer-node-id": 1 - id, name: "peer", "connection-state": "Connecting", "peer-role": "Unknown" },
        peer_devices: [{ volume: 0, "replication-state": replication, "out-of-sync": 0 }],
      },
    ],
  });
  const tools = {
    linstor: Object.fromEntries(Object.entries(methods).map(([name, method]) => [name, limited(method)])),
    runOn: (node) => async (command) => {
      if (command[1] === "forget-peer") forgotten.push(`${node} ${command.at(-1)}`);
      const answers = { drbdsetup: JSON.stringify([status(Number(node.at(-1)))]), zfs: ZVOLS, od: SUPERBLOCK };
      return { code: 0, stdout: answers[command[0]] };
    },
    async waitFor(look) {
      const awaited = await look();
      if (awaited) throw new Error(awaited);
    },
    warn: (text) => warnings.push(text),
  };
  return {
    has,
    limit,
    warnings,
    forgotten,
    run: () => adopt(tools, layout, has.replicas.length > 0 ? undefined : adoption),
  };
}

test("replicas are made with the old first generation, and with nothing that would format them", async () => {
  const { has, warnings, run } = standIn();
  await run();
  expect(has.whenPlaced.props).not.toHaveProperty(["FileSystem/Type"]);
  expect(has.whenPlaced.volume_definitions[0].props).toEqual({
    ...layout.volumeProperties,
    OverrideVlmId: "pvc-1_00000",
  });
  expect(has.definitions).toEqual([
    {
      props: { "FileSystem/Type": "ext4", "DrbdOptions/Net/protocol": "C" },
      volume_definitions: [{ size_kib: 1024, props: layout.volumeProperties }],
    },
  ]);
  expect(warnings).toEqual(["pvc-1 goes without DrbdOptions/dropped=x, which LINSTOR refuses."]);
});

test("each replica forgets the old tie-breaker", async () => {
  const { forgotten, run } = standIn();
  await run();
  expect(forgotten).toEqual(["node-1 2", "node-0 2"]);
});

test("replicas that say UpToDate but have not met do not finish it", async () => {
  const { has, run } = standIn({ replication: "Off" });
  await expect(run()).rejects.toThrow("node-1 is Connecting to node-0");
  expect(has.definitions[0]).toEqual(has.whenPlaced);
});

test("a run that is cut off after any call is finished by the next, to the same end", async () => {
  const whole = standIn({ calls: 1000 });
  await whole.run();
  for (let calls = 1; calls <= 1000 - whole.limit.calls; calls++) {
    const { has, limit, run } = standIn({ calls });
    await expect(run()).rejects.toThrow("cut off");
    limit.calls = Infinity;
    await run();
    expect(has, `after call ${calls}`).toEqual(whole.has);
  }
});
