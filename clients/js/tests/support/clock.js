import { afterEach, beforeEach, vi } from "vitest";

/** Stops the clock at 0 for each test of the file. Every roll for jitter is one half. */
export function withFakeClock() {
  beforeEach(() => {
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance", "Date"], now: 0 });
    vi.spyOn(Math, "random").mockReturnValue(0.5);
  });
  afterEach(() => vi.useRealTimers());
  return (ms) => vi.advanceTimersByTimeAsync(ms);
}
