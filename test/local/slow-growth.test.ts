/** What a claim is told once the controller has stopped waiting for a growth. The API server is a stand-in. */
import { pino } from "pino";
import { expect, test } from "vitest";
import { LOCAL_DRIVER, localNames } from "../../src/api/local-names.ts";
import { expand } from "../../src/local/controller/expand.ts";
import { Metrics } from "../../src/local/controller/metrics.ts";
import { Volumes } from "../../src/local/controller/volumes.ts";
import { StillErasing } from "../../src/local/devices/erase.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { id } from "./devices/support.ts";

const names = localNames(LOCAL_DRIVER);
const metadataOf = (name, more = {}) => ({ name, uid: name, resourceVersion: "1", ...more });

async function growWhileErasing(report) {
  const claim = {
    metadata: metadataOf("data", { namespace: "default" }),
    spec: { volumeName: "pv", resources: { requests: { storage: "2Gi" } } },
    status: { phase: "Bound", capacity: { storage: "1Gi" } },
  };
  const pv = {
    metadata: metadataOf("pv"),
    spec: { capacity: { storage: "1Gi" }, claimRef: claim.metadata, csi: { volumeHandle: id(1) }, volumeMode: "Block" },
    status: { phase: "Bound" },
  };
  const [client, log, metrics, events] = [{ patch: async () => claim }, pino({ enabled: false }), new Metrics(), []];
  const volumes = new Volumes({ client, names, log, nodeCleanup: false });
  volumes.nodes.note({ metadata: metadataOf("a", { annotations: { [names.report]: JSON.stringify(report) } }) });
  volumes.objects.note({
    metadata: metadataOf("pv"),
    spec: { name: "pv", nodeName: "a", size: "2Gi" },
    status: { volumeID: id(1), currentSize: "1Gi", message: `node a is ${StillErasing.at(4, 10).message}` },
  });
  const context = {
    ...{ client, names, log, metrics, volumes, clock: systemClock },
    claims: { get: () => claim, note() {} },
    events: { record: (_, { type, reason, message }) => events.push(`${type} ${reason}: ${message}`) },
  };
  await expect(expand(context, pv, new Set(), AbortSignal.abort())).rejects.toThrow();
  return { event: events.at(-1), isCountedAsError: (await metrics.registry.metrics()).includes('result="error"') };
}

test("an erase that takes long is progress, and no failure", async () => {
  expect(await growWhileErasing({ classes: [] })).toEqual({
    event: expect.stringMatching(/^Normal Erasing: .* 40% done/),
    isCountedAsError: false,
  });
});

test("the last figure of a node that has died is not passed off as progress", async () => {
  expect(await growWhileErasing({ classes: [], podUid: "gone" })).toEqual({
    event: expect.stringMatching(/^Warning VolumeResizeFailed: node a has not answered/),
    isCountedAsError: true,
  });
});
