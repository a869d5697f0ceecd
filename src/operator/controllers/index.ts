/** Every controller, in no particular order. To add one, write `NAME/setup.ts` and add a line here. */

export * as capacity from "./capacity/setup.ts";
export * as certificates from "./certificates/setup.ts";
export * as cluster from "./cluster/setup.ts";
export * as connections from "./connections/setup.ts";
export * as drain from "./drain/setup.ts";
export * as integrity from "./integrity/setup.ts";
export * as lostLeaders from "./lost-leaders/setup.ts";
export * as placement from "./placement/setup.ts";
export * as properties from "./properties/setup.ts";
export * as rawBlockPolicy from "./raw-block-policy/setup.ts";
export * as records from "./records/setup.ts";
export * as registration from "./registration/setup.ts";
export * as removal from "./removal/setup.ts";
export * as repair from "./repair/setup.ts";
export * as restartLeases from "./restart-leases/setup.ts";
export * as rollout from "./rollout/setup.ts";
export * as satellite from "./satellite/setup.ts";
export * as summaries from "./summaries/setup.ts";
export * as summary from "./summary/setup.ts";
export * as takeover from "./takeover/setup.ts";
export * as topology from "./topology/setup.ts";
export * as usage from "./usage/setup.ts";
