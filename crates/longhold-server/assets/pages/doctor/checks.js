// The checks that need no long hold.

import { duration } from "../shared/page.js";
import { newId, sleep } from "./probe.js";
import { fixesFor } from "./report.js";

/**
 * @typedef {import("./examine.js").Contact} Contact
 * @typedef {import("./report.js").Finding} Finding
 */

const DRIFT_MS_MAX = 5000;
const SOCKET_PATIENCE_MS = 8000;
const HANG_UP_PATIENCE_MS = 2000;
const STEP_MS = 100;

/** Those that clients rely on. */
export const TEST_HEADERS = {
  "idempotency-key": "doctor",
  "if-none-match": 'W/"doctor"',
  "last-event-id": "now",
  prefer: "wait=0",
  "x-long-poll-timeout": "0",
};

/** @param {string} title @returns {Finding} */
const fine = (title) => ({ severity: "fine", title });
/** @param {string} title @returns {Finding} */
const untested = (title) => ({ severity: "untested", title });

/** @param {Contact} contact @returns {Finding} */
function headers({ report, exchange, onPath }) {
  const sent = [...Object.keys(TEST_HEADERS), "origin"];
  const lostIn = sent.filter((name) => !report.request_headers.includes(name));
  const lostOut = Object.keys(report.reply_headers).filter((it) => !exchange.headers.has(it));
  if (!lostIn.length && !lostOut.length) return fine("Headers get through");
  const lost = (/** @type {string} */ from, /** @type {string[]} */ list) =>
    list.length ? `From ${from}: ${list.join(", ")}. ` : "";
  return {
    severity: "warning",
    title: "Headers are stripped",
    detail: `${lost("requests", lostIn)}${lost("replies", lostOut)}Polls need none of them, but reads of state and retried publishes do.`,
    fixes: fixesFor(onPath, "stripped_headers"),
  };
}

/** @param {Contact} contact @returns {Promise<Finding>} */
async function caching({ path, onPath }) {
  const id = newId();
  const nonce = async () => (await path.probe({ id, method: "GET" })).report?.nonce;
  const [first, second] = [await nonce(), await nonce()];
  if (!first || !second) return untested("Caching: a GET did not get through");
  if (first !== second) return fine("Nothing caches replies");
  return {
    severity: "error",
    title: "A cache repeats replies",
    detail: "It ignores `Cache-Control: no-store`, so a client can be shown an old answer.",
    fixes: fixesFor(onPath, "caching"),
  };
}

/** @param {Contact} contact @returns {Promise<Finding>} */
async function websocket({ report, onPath }) {
  const address = new URL(`v1/socket?ticket=${report.socket_ticket}`, location.href);
  const socket = new WebSocket(address.href.replace(/^http/, "ws"));
  const gotThrough = await new Promise((resolve) => {
    socket.onmessage = () => resolve(true);
    socket.onclose = () => resolve(false);
    setTimeout(resolve, SOCKET_PATIENCE_MS, false);
  });
  socket.close();
  if (gotThrough) return fine("WebSocket upgrades get through");
  const origin =
    report.origin_allowed === false
      ? " Also, a proxy changes the Host header, so the gateway does not know this page for its own: pass it on, or list this origin in `cors.origins`."
      : "";
  return {
    severity: "warning",
    title: "WebSocket upgrades are blocked",
    detail: `Polls and Server-Sent Events need none. For sockets, every proxy has to pass on the Upgrade and Connection headers.${origin}`,
    fixes: fixesFor(onPath, "websocket"),
  };
}

/** @param {Contact} contact @returns {Promise<Finding>} */
async function disconnects({ path, onPath }) {
  const [id, hangUp] = [newId(), new AbortController()];
  path.probe({ id, waitMs: 15_000, signal: hangUp.signal });
  /** The last that the gateway said, in time. @param {string} wanted */
  const awaitOutcome = async (wanted) => {
    const deadline = performance.now() + HANG_UP_PATIENCE_MS;
    for (;;) {
      await sleep(STEP_MS);
      const isLast = performance.now() > deadline;
      const outcome = (await path.attempts(id))[0]?.outcome;
      if (outcome === wanted || isLast) return outcome;
    }
  };
  const hasArrived = (await awaitOutcome("open")) === "open";
  hangUp.abort();
  const outcome = hasArrived && (await awaitOutcome("closed"));
  if (!outcome) return untested("Disconnects: the gateway's view was not to be had");
  if (outcome === "closed") return fine("The gateway sees clients leave");
  return {
    severity: "warning",
    title: "A proxy hides disconnects",
    detail: "Polls of clients that have left stay parked, and count against their user's limit.",
    fixes: fixesFor(onPath, "hidden_disconnects"),
  };
}

/** @param {Contact} contact @returns {Finding} */
function protocol({ isMultiplexed, onPath }) {
  if (isMultiplexed) return fine("Requests share one connection, with HTTP/2 or later");
  return {
    severity: "note",
    title: "This browser gets HTTP/1.1 alone",
    detail:
      "It opens six connections to a host, and each held request takes one. HTTP/2 needs HTTPS, and a proxy that inspects traffic may not offer it.",
    fixes: location.protocol === "https:" ? fixesFor(onPath, "http1_only") : [],
  };
}

/** @param {Contact} contact @returns {Finding} */
function clock({ report, exchange, answeredMs }) {
  const aheadMs = answeredMs - report.server_time_ms;
  if (Math.abs(aheadMs) <= DRIFT_MS_MAX + exchange.tookMs) return fine("The clocks agree");
  return {
    severity: "warning",
    title: `This computer's clock is ${duration(Math.abs(aheadMs))} ${aheadMs > 0 ? "ahead of" : "behind"} the gateway's`,
    detail: "Tokens will seem to expire early or late. Have both set their time automatically.",
  };
}

/** @returns {Finding} */
function cors() {
  return {
    ...untested("CORS: a page cannot stand in for another origin"),
    detail: "If the application is on another origin, run `longhold doctor` for that.",
  };
}

export const CHECKS = [headers, caching, websocket, disconnects, protocol, clock, cors];
