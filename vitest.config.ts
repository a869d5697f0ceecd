import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

/** The emulated guest and the kubelets take longest, and started last they would leave a core idle. */
class RootSuiteFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const isRoot = ({ moduleId }: TestSpecification): number => Number(/\/test\/root\/[^/]+$/.test(moduleId));
    return (await super.sort(files)).sort((a, b) => isRoot(b) - isRoot(a));
  }
}

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: "test/support/global-setup.ts",
    // A test file may run a whole control plane, which takes a gigabyte. Three keep two cores busy, and a fourth only
    // makes each one's timers and polls run for longer.
    maxWorkers: 3,
    // No test mocks a module or keeps state in one, so a worker loads each only once.
    isolate: false,
    sequence: { sequencer: RootSuiteFirst },
    // Tests wait for conditions, so these only bound a hang. They are sized for a busy machine.
    testTimeout: 300_000,
    hookTimeout: 300_000,
    expect: { poll: { timeout: 90_000 } },
  },
});
