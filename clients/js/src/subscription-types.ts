import type { LongholdError } from "./error.js";
import type { CursorStore } from "./stores.js";
import type { LongholdEvent } from "./types.js";

export interface FollowOptions {
  /** Names, and prefixes such as `tickets:*`. */
  channels: readonly string[];
  /** A cursor, `start` (the default) or `now`. A cursor in the store wins over it. */
  after?: string;
  store?: CursorStore;
  /** The cursor has expired: replace your state, and return the cursor to resume from. */
  onResync?: (error: LongholdError) => string | Promise<string>;
  onStatus?: (status: Status) => void;
  /** Gets every failure. `status.state` is `stopped` if it will not be retried. */
  onError?: (error: unknown, status: Status) => void;
  /** `false` asks for no events while the tab is hidden, and catches up on its return. */
  background?: boolean;
  signal?: AbortSignal;
}

export interface SubscribeOptions<T = unknown> extends FollowOptions {
  /** May be async. The cursor moves after it returns. If it throws, it gets the event again. */
  onEvent: (event: LongholdEvent<T>) => unknown;
}

export interface Status {
  state: "connecting" | "live" | "retrying" | "stale" | "offline" | "stopped";
  /** The last failure, until something succeeds. */
  error?: unknown;
  /** Absent until `start` or `now` has been exchanged for one. */
  cursor?: string;
  /** The hold that is being asked for, before jitter. */
  holdMs: number;
  /** How far the gateway's clock is ahead of this one. */
  clockSkewMs: number;
  /** Requests that have ended, and that this subscription had a part in. */
  requests: number;
  events: number;
  timeouts: number;
  failures: number;
  cuts: number;
  repeats: number;
  resyncs: number;
}

export interface Subscription {
  /** A new object after each change. */
  readonly status: Status;
  /** Resolves when you have ended the subscription, and rejects if an error has. */
  readonly done: Promise<void>;
  /** Follows these channels from the present cursor on, with no gap. */
  setChannels(channels: readonly string[]): void;
  close(): void;
}
