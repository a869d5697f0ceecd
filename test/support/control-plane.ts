import { afterAll, beforeAll, inject } from "vitest";
import type { KubernetesBinaries } from "../../src/sandbox/binaries/find.ts";
import { type ControlPlaneOptions, startControlPlane } from "../../src/sandbox/control-plane.ts";
import { forTests } from "./kubectl.ts";

export { until } from "./until.ts";
export { forTests };

/** Importing this file makes the global set-up find or install them. */
export const binaries: KubernetesBinaries = inject("kubernetes");

type Options = Omit<ControlPlaneOptions, "binaries">;

export type TestControlPlane = ReturnType<typeof forTests>;

/** Real etcd and API server, with an audit log. The caller stops it. */
export async function startTestControlPlane(options: Options = {}): Promise<TestControlPlane> {
  return forTests(await startControlPlane({ binaries, audit: true, spendMemory: true, ...options }));
}

/** One for the whole file or `describe` block. Its fields are there once `beforeAll` hooks run. */
export function useControlPlane(options?: Options): TestControlPlane {
  return useResource(() => startTestControlPlane(options));
}

export function useResource<T extends { stop(): Promise<void> }>(start: () => Promise<T>): T {
  const resource = {} as T;
  beforeAll(async () => {
    Object.assign(resource, await start());
  });
  afterAll(() => resource.stop?.());
  return resource;
}
