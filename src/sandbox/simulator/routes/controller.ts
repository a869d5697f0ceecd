import * as z from "zod";
import { discardedByController } from "../../../linstor/model/properties.ts";
import { type Change, changeFields, checkedValue, checkKey, propsBody, store } from "../properties.ts";
import { propsJson } from "../records.ts";
import { Done, On, Op } from "../report.ts";
import { type Call, read, unknownError, write } from "../router.ts";

const BUILD = { git_hash: "simulated", build_time: "simulated", rest_api_version: "1.27.0" };
const DEPRECATED = 4000;
const SET = Op.create + On.controller;
const DELETE = Op.delete + On.controller;

const modifyBody = z.strictObject({
  ...changeFields,
  override_props: propsBody.nullish(),
  delete_props: z.array(z.string()).nullish(),
});

export const controllerRoutes = [
  read("/controller/version", ({ world }) => ({ version: world.links.version, ...BUILD })),
  read("/error-reports", () => []),
  read("/controller/properties", ({ world }) => propsJson(world.props)),
  write("POST", "/controller/properties", Op.modify + On.controller, (call) => {
    const { override_props, delete_props } = call.body(modifyBody);
    if (override_props === null || delete_props === null) throw unknownError();
    // The real controller accepts `delete_namespaces` too, and deletes nothing.
    return modify(call, { override_props, delete_props });
  }),
  write("DELETE", "/controller/properties/**", DELETE, (call, key) => modify(call, { delete_props: [key] })),
];

async function modify({ world, report }: Call, { override_props = {}, delete_props = [] }: Change): Promise<void> {
  const set = Object.entries(override_props).map(
    ([key, value]) => [key, checkedValue("controller", key, value, SET)] as const,
  );
  for (const key of delete_props) checkKey("controller", key, DELETE);
  const kept = set.filter(([key]) => !discardedByController(key));
  const changed = store(world.props, kept, delete_props);

  for (const [key, value] of set) {
    if (discardedByController(key)) report.warn(DEPRECATED, `${key} is deprecated`);
    if (key === "TcpPortAutoRange") report.success(Done.modified, `The TCP port range is now ${value}`);
    report.success(Done.created, `Successfully set property '${key}' to value '${value}'`, SET);
  }
  for (const key of delete_props) report.success(Done.deleted, `Successfully deleted property '${key}'`, DELETE);
  if (!changed) return;

  const online = world.nodes.all().filter((node) => node.status === "ONLINE");
  for (const node of online) {
    if (node.machine?.state === "running") report.info(Done.plain, `(${node.name}) Controller properties applied`);
  }
  await world.links.askAll(online, "Modification of controller failed: a satellite's connection closed.");
}
