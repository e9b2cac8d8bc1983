export interface LongholdOptions {
  /** The gateway's base address, possibly with a path prefix. In a page it may be relative. */
  url: string | URL;
  /** A function is called before the first request, and again after each `401`. */
  token?: string | (() => string | Promise<string>);
  /** `include` sends cookies to a gateway on another origin. */
  credentials?: RequestCredentials;
  /** Makes every request, in place of the global `fetch`. */
  fetch?: typeof fetch;
  /** `auto` tries a stream, and falls back on long polling. `poll` by default. */
  transport?: "poll" | "auto";
  /** The longest hold to ask for. 25,000 by default, and 15,000 on a mobile network. */
  holdMs?: number;
  /** Has the gateway send a space this often during a hold. */
  heartbeatMs?: number;
  /** Reads an integer that a `number` cannot hold exactly as a `bigint`. */
  bigints?: boolean;
  /** Whether tabs of one user share a request. They do, unless you give `fetch` and no `token`. */
  share?: boolean;
}

export interface LongholdEvent<T = unknown> {
  /** Also the cursor just after this event. */
  id: string;
  channel: string;
  type: string;
  data: T;
  time: string;
}

export interface NewEvent {
  /** `message` by default. */
  type?: string;
  data?: unknown;
}

export interface CallOptions {
  signal?: AbortSignal;
}

export interface PublishOptions extends CallOptions {
  /** Random by default. Give your own to make a repeat by another process harmless too. */
  idempotencyKey?: string;
}

export interface WriteOptions extends CallOptions {
  /** Write only if the value still has this tag. */
  ifMatch?: string;
  /** Write only if the key does not exist. */
  ifAbsent?: boolean;
  /** Delete the key after this long. */
  ttlMs?: number;
  /** Merge in `{"status":"stalled"}` unless the key is written again within this time. */
  leaseMs?: number;
  /** Refuse every later write. */
  final?: boolean;
}

export interface Written {
  /** The id of the event that tells of this value. */
  id: string;
  changed: boolean;
  /** Absent if a proxy has removed it. */
  etag?: string;
}

export interface StateValue<T = unknown> {
  value: T;
  /** Absent if a proxy has removed it. */
  etag?: string;
}

export interface Snapshot<T = unknown> {
  state: { channel: string; key: string; value: T }[];
  /** Follow from here. */
  cursor: string;
}
