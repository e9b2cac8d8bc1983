import { defineConfig } from "vitest/config";

// The limits are generous because they only end a test that has already failed.
export default defineConfig({
  test: {
    include: ["tests/**/*.test.js"],
    testTimeout: 120_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 30_000, interval: 20 } },
    maxWorkers: 2,
    restoreMocks: true,
    unstubGlobals: true,
    unstubEnvs: true,
  },
});
