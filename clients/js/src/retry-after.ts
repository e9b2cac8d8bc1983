import { runtime } from "./runtime.js";

export const RETRY_AFTER_MAX_MS = 300_000;

/** The wait that a reply's `Retry-After` asks for, as seconds or as a date. 0 if it has none. */
export function retryAfterMs(headers: Headers): number {
  const text = headers.get("retry-after") ?? "";
  // Numbers come first, since Date.parse takes "7.5" for a date. It also takes a date without a
  // zone for local time. The server's own Date makes a wrong clock here harmless.
  const ms = Number.isNaN(Number(text))
    ? Date.parse(`${text.replace("GMT", "")} GMT`) -
      (Date.parse(headers.get("date") ?? "") || runtime.wallClock())
    : Number(text) * 1000;
  return ms > 0 ? Math.min(ms, RETRY_AFTER_MAX_MS) : 0;
}
