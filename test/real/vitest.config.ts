import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

/** The upgrade of Zea comes first, and that of LINSTOR, which has no way back, last. */
class ByName extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    return files.toSorted((a, b) => a.moduleId.localeCompare(b.moduleId));
  }
}

export default defineConfig({
  root: fileURLToPath(new URL("../..", import.meta.url)),
  test: {
    include: ["test/real/scenarios/*.ts"],
    globalSetup: "test/real/global-setup.ts",
    fileParallelism: false,
    sequence: { sequencer: ByName },
    reporters: "verbose",
    testTimeout: 30 * 60_000,
    hookTimeout: 30 * 60_000,
    expect: { poll: { timeout: 300_000, interval: 2_000 } },
  },
});
