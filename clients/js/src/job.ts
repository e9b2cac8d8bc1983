import { LongholdError } from "./error.js";
import { runtime } from "./runtime.js";
import type { WriteOptions } from "./types.js";
import { waitFor } from "./wait.js";

const LEASE_MS = 30_000;
const RENEW_MS = 10_000;
const MERGE_MS = 250;

/** What a job's value holds beside its `status`. */
export interface JobFields {
  /** Out of `total` if there is one, and otherwise a percentage. */
  progress?: number;
  /** What it is doing, for people. */
  message?: string;
  /** Any others are stored with them. */
  [field: string]: unknown;
}

/** Reports a job that is under way. */
export interface Job {
  /** Merges fields into the job. Throws if the gateway has refused an earlier write. */
  update(fields: JobFields): void;
  /** Resolves once the job is stored as `done`. */
  done(fields?: JobFields): Promise<void>;
  /** Resolves once the job is stored as `failed`, with the error as its `message`. */
  fail(error: unknown, fields?: JobFields): Promise<void>;
}

type Put = (value: JobFields, options: WriteOptions) => Promise<unknown>;

/**
 * Each write carries the whole value, so a job that has stalled comes back with the next one.
 * @internal
 */
export function reportJob(put: Put, signal?: AbortSignal): Job {
  let value: JobFields = { status: "running" };
  let written: JobFields | undefined;
  let hasEnded = false;
  let refusal: unknown;
  let wake: (() => void) | undefined;

  const pause = () =>
    waitFor(signal, (resolve) => {
      let isTooSoon = true;
      wake = () => (hasEnded || (value !== written && !isTooSoon)) && resolve();
      wake();
      const allowUpdates = () => {
        isTooSoon = false;
        wake?.();
      };
      return [runtime.timer(MERGE_MS, allowUpdates), runtime.timer(RENEW_MS, resolve)];
    });

  async function run(): Promise<void> {
    // Fields that are given straight away go into the first write.
    await undefined;
    while (!hasEnded) {
      written = value;
      await put(value, { leaseMs: LEASE_MS, signal }).catch((error) => {
        // An outage is outlasted: the next write tries again.
        if (!(error instanceof LongholdError && error.retryable)) throw error;
      });
      await pause();
    }
    await put(value, { final: true, signal }).catch((error) => {
      // An earlier attempt was stored, and its reply was lost.
      if (!(error?.code === "state_final" && error.mayHaveTakenEffect)) throw error;
    });
  }
  const finished = run();
  finished.catch((error) => {
    refusal = error;
  });

  function change(fields: JobFields, isLast: boolean): Promise<void> {
    if (!hasEnded) {
      value = { ...value, ...fields };
      hasEnded = isLast;
      wake?.();
    }
    return finished;
  }

  return {
    update(fields) {
      if (refusal) throw refusal;
      void change(fields, false);
    },
    done: (fields) => change({ ...fields, status: "done" }, true),
    fail(error, fields) {
      const message = error instanceof Error ? error.message : String(error);
      return change({ ...fields, status: "failed", message }, true);
    },
  };
}

const ENDED = /^(done|completed?|finished|success|succeeded|failed|failure|error|cancell?ed)$/i;

/** An `isDone` for jobs: true if the value's `status` says that it has succeeded or failed. */
export function jobHasEnded(job: unknown): boolean {
  return ENDED.test(`${(job as JobFields | null)?.status}`.trim());
}
