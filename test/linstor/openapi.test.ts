import { readFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import * as z from "zod";
import { LinstorClient } from "../../src/linstor/client.ts";
import { hasShared, sharedPath } from "../support/shared.ts";
import { clientFor, interfaceAt, nodeAt, serving } from "./fixtures.ts";

const change = { override_props: { "Aux/a": "1" }, delete_props: ["Aux/b"], delete_namespaces: ["Aux/c"] };
const nodes = ["node-a", "node-b"];
const words = ["--flag"];

/** Every method of the client, with every field that it can send. */
const CALLS = {
  version: [],
  controllerProperties: [],
  modifyControllerProperties: [change],
  listNodes: [{ nodes }],
  getNode: ["node-a"],
  createNode: [nodeAt("node-a", "127.0.0.1", { "Aux/a": "1" })],
  modifyNode: ["node-a", change],
  reconnectNode: ["node-a"],
  evacuateNode: ["node-a"],
  restoreNode: ["node-a"],
  deleteNode: ["node-a"],
  loseNode: ["node-a"],
  deleteResource: ["pvc-1", "node-a"],
  createInterface: ["node-a", { ...interfaceAt("::1"), satellite_encryption_type: "SSL", is_active: true }],
  modifyInterface: ["node-a", interfaceAt("127.0.0.1")],
  deleteInterface: ["node-a", "data"],
  viewPools: [{ nodes, cached: true }],
  listPools: ["node-a", { cached: true }],
  createPool: [
    "node-a",
    {
      storage_pool_name: "pool1",
      provider_kind: "LVM",
      props: { a: "b" },
      free_space_mgr_name: "san",
      external_locking: true,
    },
  ],
  modifyPool: ["node-a", "pool1", change],
  deletePool: ["node-a", "pool1"],
  createPhysicalStorage: [
    "node-a",
    {
      provider_kind: "LVM_THIN",
      pool_name: "vg/thin",
      device_paths: ["/dev/sdb"],
      pv_create_arguments: words,
      vg_create_arguments: words,
      lv_create_arguments: words,
      zpool_create_arguments: words,
      with_storage_pool: { name: "pool1", props: { a: "b" } },
    },
  ],
  viewResources: [{ nodes, resources: ["pvc-1"] }],
  viewSkippedDisks: [["pool1"]],
  viewReplicas: [{ resources: ["pvc-1"] }],
  listResources: ["pvc-1"],
  addQuorum: [[{ name: "pvc-1", layer_object: { drbd: {} } }], { resources: ["pvc-1"] }],
  viewSnapshots: [{ nodes }],
  listResourceDefinitions: [{ names: ["pvc-1"] }],
  createResourceDefinition: ["pvc-1", "group", ["DRBD", "STORAGE"], { a: "b" }, 7],
  createVolumeDefinition: ["pvc-1", 1024],
  modifyVolumeDefinition: ["pvc-1", 0, change],
  createReplicas: ["pvc-1", ["DRBD", "STORAGE"], [{ node: "node-a", pool: "pool1", nodeId: 1 }]],
  createResourceGroup: ["group", { place_count: 2, layer_stack: ["DRBD"], diskless_on_remaining: false }],
  modifyResourceGroup: ["group", change],
  modifyResourceDefinition: ["pvc-1", change],
  modifyResource: ["pvc-1", "node-a", change],
  addDisk: ["pvc-1", "node-a", "pool1"],
  addDiskless: ["pvc-1", "node-a"],
  removeDisk: ["pvc-1", "node-a"],
  deleteResourceDefinition: ["pvc-1"],
  listResourceGroups: [],
  listErrorReports: [],
  listNodeConnections: [],
  modifyNodeConnection: ["node-a", "node-b", change],
};

/** Where the file is behind the controller. The contract tests make these calls. */
const GAPS = { getNode: ["the operation is not described"] };

test("the calls checked against the OpenAPI file are all of the client's", () => {
  const methods = Object.getOwnPropertyNames(LinstorClient.prototype);
  expect([...Object.keys(CALLS), "constructor", "close"].sort()).toEqual(methods.sort());
});

describe.skipIf(!hasShared)("against LINSTOR's OpenAPI file", () => {
  let api;

  /** Inlines references, and closes objects, since LINSTOR refuses unknown fields. */
  function inlined(value, within = []) {
    if (typeof value !== "object" || value === null) return value;
    if (Array.isArray(value)) return value.map((item) => inlined(item, within));
    // A layer has layers as its children.
    if (within.includes(value.$ref)) return {};
    if (value.$ref)
      return inlined(
        value.$ref
          .split("/")
          .slice(1)
          .reduce((part, key) => part[key], api),
        [...within, value.$ref],
      );
    const copy = Object.fromEntries(Object.entries(value).map(([key, item]) => [key, inlined(item, within)]));
    return copy.properties ? { type: "object", additionalProperties: false, ...copy } : copy;
  }

  function problemsOf({ method, url, body }) {
    api ??= parse(readFileSync(sharedPath("schemas", "linstor_rest_v1_openapi.yaml"), "utf8"));
    const { pathname, searchParams } = new URL(url, "http://linstor");
    const template = Object.keys(api.paths).find((path) =>
      new RegExp(`^${path.replace(/\{.+?\}/g, "[^/]+")}$`).test(pathname),
    );
    const operation = api.paths[template]?.[method.toLowerCase()];
    if (!operation) return ["the operation is not described"];

    const parameters = inlined([...(api.paths[template].parameters ?? []), ...(operation.parameters ?? [])]);
    const unknown = [...searchParams.keys()].filter((key) => !parameters.some(({ name }) => name === key));
    const schema = inlined(operation.requestBody)?.content["application/json"].schema;
    if (Boolean(schema) !== Boolean(body)) return ["a body is missing, or one too many"];
    const issues = (schema && z.fromJSONSchema(schema).safeParse(JSON.parse(body)).error?.issues) || [];
    return [
      ...unknown.map((key) => `unknown parameter ${key}`),
      ...issues.map((issue) => `${issue.path}: ${issue.message}`),
    ];
  }

  async function requestOf(name, args) {
    let seen;
    const { url } = await serving(async (request, response) => {
      seen = { method: request.method, url: request.url, body: await text(request) };
      response.writeHead(500).end();
    });
    await expect(clientFor(url)[name](...args)).rejects.toThrow("HTTP 500");
    return seen;
  }

  test.each(Object.entries(CALLS))("%s sends a valid request", async (name, args) => {
    expect(problemsOf(await requestOf(name, args))).toEqual(GAPS[name] ?? []);
  });

  test("the check notices an unknown field, a wrong value and an unknown parameter", async () => {
    const wrong = { ...interfaceAt("127.0.0.1"), satellite_encryption_type: "Plain", surplus: 1 };
    expect(problemsOf(await requestOf("createInterface", ["node-a", wrong]))).toHaveLength(2);
    expect(problemsOf({ method: "GET", url: "/v1/view/resources?cached=true" })).toEqual(["unknown parameter cached"]);
  });
});
