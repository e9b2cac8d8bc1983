// One run of the test.

import { duration } from "../shared/page.js";
import { loadPlatforms } from "../shared/platforms.js";
import { CHECKS, TEST_HEADERS } from "./checks.js";
import { limitOf, readHolds } from "./cut.js";
import { sleep } from "./probe.js";

/**
 * @typedef {import("../shared/platforms.js").Platform} Platform
 * @typedef {import("./probe.js").Exchange} Exchange
 *
 * @typedef {object} Contact What a first, quick probe showed
 * @property {import("./probe.js").Path} path
 * @property {Exchange} exchange
 * @property {import("./probe.js").Report} report
 * @property {number} answeredMs
 * @property {boolean} isMultiplexed
 * @property {Platform[]} platforms
 * @property {Platform[]} onPath
 *
 * @typedef {object} Hold
 * @property {number} waitMs
 * @property {boolean} beats
 * @property {"GET" | "POST"} method
 * @property {number} delayMs
 * @property {number} [beganMs]
 * @property {Exchange} [exchange]
 *
 * @typedef {Hold & {exchange: Exchange, tries: number, cutMs?: number}} Ended
 * @typedef {{contact: Contact, holds: Hold[], findings: import("./report.js").Finding[]}} Examination
 */

/** HTTP/1.1 gives a browser six connections to a host, and a hold that queued would mislead. */
const HOLDS_AT_ONCE = { shared: 12, apart: 5 };
/** Holds begin this far apart, so that one outage does not cut them at one age. */
const STAGGER_MS = 800;
const BEYOND_LONGEST_MS = 5000;
const NARROWING_ROUNDS = 2;
const NARROW_ENOUGH_MS = 1000;

export class NeedsToken extends Error {}

/** @param {import("./probe.js").Path} path @returns {Promise<Contact>} */
export async function makeContact(path) {
  const platforms = await loadPlatforms();
  const exchange = await path.probe({ headers: TEST_HEADERS });
  const { report, refusal, status } = exchange;
  if (refusal) throw status === 401 ? new NeedsToken(refusal) : new Error(refusal);
  if (!report) {
    throw new Error(
      status
        ? `something other than the gateway answered, with status ${status}; you may have to sign in to a proxy, or it does not pass on /v1/probe`
        : "the gateway cannot be reached; check your connection, and reload this page",
    );
  }
  const isOnPath = (/** @type {Platform} */ { fingerprint }) =>
    fingerprint?.request_headers?.some((name) => report.request_headers.includes(name)) ||
    fingerprint?.reply_headers?.some((sign) => {
      const [name = "", part = ""] = sign.split(/:\s*/);
      return exchange.headers.get(name)?.toLowerCase().includes(part);
    });
  const [page] = /** @type {PerformanceNavigationTiming[]} */ (
    performance.getEntriesByType("navigation")
  );
  const isMultiplexed = /^h[23]/.test(page?.nextHopProtocol ?? "");
  const onPath = platforms.filter(isOnPath);
  return { path, exchange, report, answeredMs: Date.now(), isMultiplexed, platforms, onPath };
}

/** @param {Contact} contact @param {Hold} hold @returns {Promise<Ended>} */
async function send({ path }, hold) {
  await sleep(hold.delayMs);
  hold.beganMs = performance.now();
  const exchange = await path.probe(hold);
  hold.exchange = exchange;
  if (exchange.ending === "answered") return { ...hold, exchange, tries: 1 };

  // The gateway's own view leaves out retries, and time spent in a queue.
  const attempts = await path.attempts(exchange.id);
  const [first, second] = attempts;
  const ages = [
    first && second && second.started_ms - first.started_ms,
    first?.outcome === "closed" && first.duration_ms,
    exchange.ending !== "silence" && exchange.tookMs,
  ].flatMap((ms) => ms || []);
  const cutMs = ages.length ? Math.min(...ages) : undefined;
  return { ...hold, exchange, tries: attempts.length, cutMs };
}

/** Evenly between the two. @param {number} lowMs @param {number} highMs @param {number} count */
function rungs(lowMs, highMs, count) {
  return Array.from({ length: count }, (_, index) => {
    const waitMs = Math.round(lowMs + ((highMs - lowMs) * (index + 1)) / (count + 1));
    return /** @type {Hold} */ ({ waitMs, beats: false, method: "POST", delayMs: 0 });
  });
}

/**
 * Adds to `examination` as it goes.
 * @param {Examination} examination
 * @param {number} [longestMs]
 */
export async function examine({ contact, holds, findings }, longestMs) {
  const { hold, wait_max_ms } = contact.report;
  const waitMs = longestMs ?? Math.min(hold.max_ms + BEYOND_LONGEST_MS, wait_max_ms);
  if (waitMs > wait_max_ms) throw new Error(`a hold can last ${duration(wait_max_ms)} at most`);
  // These come first, since a proxy that has timed out may shun the gateway for a while.
  findings.push(...(await Promise.all(CHECKS.map((check) => check(contact)))));

  /** @type {Ended[]} */
  const ended = [];
  const climb = async (/** @type {Hold[]} */ ladder) => {
    holds.push(...ladder);
    ended.push(...(await Promise.all(ladder.map((rung) => send(contact, rung)))));
    const refusal = ended.find((it) => it.exchange.refusal)?.exchange.refusal;
    if (refusal) throw new Error(`the gateway ended the test (${refusal}); try again`);
  };
  // A cut that can be seen dates itself, so a few long holds are enough.
  const atOnce = contact.isMultiplexed ? HOLDS_AT_ONCE.shared : HOLDS_AT_ONCE.apart;
  await climb([
    ...rungs(0, waitMs, atOnce - 3),
    { waitMs, beats: false, method: "POST", delayMs: 0 },
    { waitMs, beats: false, method: "GET", delayMs: STAGGER_MS },
    { waitMs, beats: true, method: "POST", delayMs: 0 },
  ]);
  // A silent one has to be closed in on.
  for (let round = 0; round < NARROWING_ROUNDS; round++) {
    const limit = limitOf(ended);
    if (!limit || limit.highMs - limit.lowMs <= NARROW_ENOUGH_MS) break;
    await climb(rungs(limit.lowMs, limit.highMs, atOnce));
  }
  const hasFailures = ended.some((it) => it.exchange.ending !== "answered");
  if (hasFailures && !limitOf(ended) && !(await contact.path.probe({})).report) {
    throw new Error("the gateway stopped answering during the test; try again once it is back");
  }
  findings.unshift(...readHolds(contact, ended));
}
