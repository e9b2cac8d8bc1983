// Sending probes, and asking the gateway what it saw of them.

import { authorization } from "../shared/page.js";

/**
 * @typedef {object} Report The gateway's answer to a probe
 * @property {string} nonce
 * @property {string} instance
 * @property {string} version
 * @property {string} outcome
 * @property {number} server_time_ms
 * @property {{base_ms: number, max_ms: number}} hold
 * @property {number} wait_max_ms
 * @property {string} http_version
 * @property {string[]} request_headers
 * @property {Record<string, string>} reply_headers
 * @property {boolean | null} origin_allowed
 * @property {string} socket_ticket
 *
 * @typedef {{started_ms: number, duration_ms: number, outcome: string}} Attempt
 *
 * @typedef {object} Plan
 * @property {number} [waitMs]
 * @property {boolean} [beats]
 * @property {"GET" | "POST"} [method]
 * @property {string} [id]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 *
 * @typedef {object} Exchange
 * @property {string} id
 * @property {"answered" | "refused" | "status" | "truncation" | "reset" | "silence"} ending
 * @property {number} tookMs
 * @property {number} [firstByteMs]
 * @property {number} [status]
 * @property {Headers} headers
 * @property {string} body
 * @property {Report} [report]
 * @property {string} [refusal] The gateway's own message
 */

const HEARTBEAT_S = 0.25;
/** How long after its hold a reply is given up on. */
const PATIENCE_MS = 8000;
const BODY_CHARS_MAX = 64_000;

export function newId() {
  const words = crypto.getRandomValues(new Uint32Array(2));
  return `page-${Array.from(words, (word) => word.toString(36)).join("")}`;
}

/** @param {number} ms */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** @param {string} text */
function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

export class Path {
  #token;

  /** @param {string} token Blank for a cookie, or a gateway without auth */
  constructor(token) {
    this.#token = token;
  }

  /** @param {Plan} plan @returns {Promise<Exchange>} */
  async probe({ waitMs = 0, beats = false, method = "POST", id = newId(), headers, signal }) {
    const began = performance.now();
    const overdue = AbortSignal.timeout(waitMs + PATIENCE_MS);
    /** @type {Exchange} */
    const exchange = { id, ending: "reset", tookMs: 0, headers: new Headers(), body: "" };
    try {
      const query = `id=${id}&wait=${waitMs / 1000}&heartbeat=${beats ? HEARTBEAT_S : 0}`;
      const response = await fetch(`v1/probe?${query}`, {
        method,
        headers: { ...headers, ...authorization(this.#token) },
        signal: signal ?? overdue,
      });
      exchange.status = response.status;
      exchange.headers = response.headers;
      exchange.ending = response.ok ? "truncation" : "status";
      const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
      for (let piece = await reader?.read(); piece?.value; piece = await reader?.read()) {
        exchange.firstByteMs ??= performance.now() - began;
        exchange.body = (exchange.body + piece.value).trimStart().slice(0, BODY_CHARS_MAX);
      }
    } catch {
      if (overdue.aborted) exchange.ending = "silence";
    }
    exchange.tookMs = performance.now() - began;
    const json = parse(exchange.body);
    // Such a reply comes at once, and would pass for a hold that got through.
    if (json?.nonce && json.id !== id) {
      throw new Error(
        "the gateway's reply is not to the request that was sent, so a proxy drops the query string or answers from a cache; have it pass every request on, whole",
      );
    }
    if (json?.nonce && json.outcome === "complete") {
      return { ...exchange, ending: "answered", report: json };
    }
    if (json?.nonce) return { ...exchange, ending: "refused", refusal: `a ${json.outcome}` };
    const isGateways = typeof json?.error === "string" && typeof json.message === "string";
    return isGateways ? { ...exchange, ending: "refused", refusal: json.message } : exchange;
  }

  /** None if the gateway cannot be asked. @param {string} id @returns {Promise<Attempt[]>} */
  async attempts(id) {
    try {
      const response = await fetch(`v1/probes/${id}?fresh=${newId()}`, {
        headers: authorization(this.#token),
        signal: AbortSignal.timeout(PATIENCE_MS),
      });
      return (await response.json()).attempts ?? [];
    } catch {
      return [];
    }
  }
}
