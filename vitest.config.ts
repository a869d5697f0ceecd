import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: "test/support/global-setup.ts",
    // A test file may run a whole control plane, which takes a gigabyte. It mostly waits, so two cores serve four.
    maxWorkers: 4,
    // Tests wait for conditions, so these only bound a hang. They are sized for a busy machine.
    testTimeout: 300_000,
    hookTimeout: 300_000,
    expect: { poll: { timeout: 90_000 } },
  },
});
