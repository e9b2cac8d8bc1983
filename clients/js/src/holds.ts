import { runtime } from "./runtime.js";

const HOLD_MS = 25_000;
const MOBILE_HOLD_MS = 15_000;
export const HOLD_MIN_MS = 1000;
const JITTER = 0.08;
const SHORTEN_TO = 0.7;
const PROBE_BY = 1.25;
const PATIENCE_MIN = 10;
const PATIENCE_MAX = 640;

interface Network {
  connection?: { type?: string };
}

/** Learns how long a hold the path to the gateway lets through. */
export class Holds {
  readonly #wantedMs?: number;
  #limitMs = Infinity;
  /** How long the last cut hold lasted, if no whole one has come since. */
  #cutMs = 0;
  /** While a longer hold is on trial: the one that is known to work. */
  #safeMs = 0;
  #wholeHolds = 0;
  #patience = PATIENCE_MIN;

  constructor(wantedMs?: number) {
    if (wantedMs !== undefined && !(wantedMs >= 100 && wantedMs < Infinity)) {
      throw new RangeError(`holdMs must be 100 or more milliseconds, and is ${wantedMs}`);
    }
    this.#wantedMs = wantedMs;
  }

  get ms(): number {
    return Math.round(Math.min(this.#limitMs, this.#ceilingMs()));
  }

  /** The next hold to ask for: a little less each time, so that clients drift apart. */
  draw(): number {
    const { ms } = this;
    return Math.round(Math.max(ms * (1 - JITTER * runtime.random()), Math.min(ms, HOLD_MIN_MS)));
  }

  cut(lastedMs: number): void {
    this.#wholeHolds = 0;
    if (this.#safeMs) {
      this.#limitMs = this.#safeMs;
      this.#safeMs = 0;
      this.#patience = Math.min(2 * this.#patience, PATIENCE_MAX);
    } else if (this.#cutMs) {
      this.#limitMs = Math.max(SHORTEN_TO * Math.min(this.#cutMs, lastedMs), HOLD_MIN_MS);
      this.#cutMs = 0;
    } else {
      this.#cutMs = lastedMs;
    }
  }

  whole(): void {
    this.#cutMs = this.#safeMs = 0;
    if (this.#limitMs < this.#ceilingMs() && ++this.#wholeHolds >= this.#patience) {
      this.#safeMs = this.#limitMs;
      this.#limitMs *= PROBE_BY;
      this.#wholeHolds = 0;
    }
  }

  #ceilingMs(): number {
    const network = globalThis.navigator as Network | undefined;
    return this.#wantedMs ?? (network?.connection?.type === "cellular" ? MOBILE_HOLD_MS : HOLD_MS);
  }
}
