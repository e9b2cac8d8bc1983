// Reading the holds: when the cut comes, as what, and from whom.

import { duration } from "../shared/page.js";
import { names, withDefault } from "../shared/platforms.js";
import { fixesFor } from "./report.js";

/**
 * @typedef {import("./examine.js").Contact} Contact
 * @typedef {import("./examine.js").Ended} Ended
 * @typedef {import("./report.js").Finding} Finding
 * @typedef {{lowMs: number, highMs: number, cuts: Ended[]}} Limit
 */

/** Two cuts this near are by one timer. */
const AGREEMENT_MS = 500;
/** What fails sooner was refused, and not timed out. */
const TIMER_MIN_MS = 300;
/** A safe hold is a sixth under the limit, or this much. */
const ROOM_MS_MAX = 5000;
/** A limit is measured a little short as often as long. */
const MEASURING_ERROR_MS = 30;
/** What a proxy's timeout should have beyond the longest hold. */
const MARGIN_S = 10;
const ENDINGS = new Map([
  ["truncation", "with a truncated reply"],
  ["silence", "in silence: no reply ever comes"],
  ["reset", "with a closed connection"],
]);

/** @param {Ended} hold */
const hasFailed = (hold) => hold.exchange.ending !== "answered";

/** Nothing if no two failures agree. @param {Ended[]} holds @returns {Limit | undefined} */
export function limitOf(holds) {
  const silent = holds.filter((hold) => !hold.beats);
  const failed = silent.filter(hasFailed).sort((a, b) => a.waitMs - b.waitMs);
  const ages = failed.flatMap((hold) => hold.cutMs ?? []).sort((a, b) => a - b);
  for (const lowMs of ages.filter((ms) => ms >= TIMER_MIN_MS)) {
    const cuts = failed.filter(({ cutMs }) => cutMs && Math.abs(cutMs - lowMs) <= AGREEMENT_MS);
    // Those that began together may have met one outage.
    if (new Set(cuts.map((cut) => cut.delayMs)).size > 1) return { lowMs, highMs: lowMs, cuts };
  }
  const lost = failed.filter((hold) => hold.cutMs === undefined);
  const highMs = lost[0]?.waitMs ?? 0;
  const lowMs = Math.max(0, ...silent.filter((it) => !hasFailed(it)).map((it) => it.waitMs));
  return lost.length > 1 && lowMs < highMs ? { lowMs, highMs, cuts: lost } : undefined;
}

/** @param {number} limitMs */
function safeHold(limitMs) {
  const holdMs = limitMs - Math.min(limitMs / 6, ROOM_MS_MAX) + MEASURING_ERROR_MS;
  const stepMs = holdMs < 5000 ? 100 : 1000;
  return Math.floor(holdMs / stepMs) * stepMs;
}

/** @param {Ended} beating */
function isBuffered({ exchange }) {
  const { ending, firstByteMs, tookMs } = exchange;
  return ending === "status" || firstByteMs === undefined || firstByteMs > 0.9 * tookMs;
}

/** @param {Ended} beating @param {Limit} limit */
function timerOf(beating, limit) {
  const lastedMs = beating.cutMs ?? (hasFailed(beating) ? 0 : beating.waitMs);
  if (!hasFailed(beating) || lastedMs > limit.highMs + AGREEMENT_MS) return "idle";
  return isBuffered(beating) ? "unknown" : "total";
}

/** @param {Contact} contact @param {Limit} limit @param {string} timer */
function suspectsOf({ platforms, onPath }, { lowMs, cuts }, timer) {
  const pages = cuts.filter((cut) => cut.exchange.ending === "status").map((it) => it.exchange);
  const byPage = platforms.filter((platform) => {
    const { page, page_is_whole, page_needs_header } = platform.fingerprint ?? {};
    const isIts = (/** @type {string} */ body) =>
      page !== undefined && (page_is_whole ? body === page : body.includes(page));
    return (
      pages.some((it) => isIts(it.body) && platform.statuses?.includes(it.status ?? 0)) &&
      (!page_needs_header || onPath.includes(platform))
    );
  });
  if (byPage.length)
    return { suspects: byPage, why: `The error page is that of ${names(byPage)}.` };

  const mayBe = (/** @type {{timer: string}} */ it) => timer !== "idle" || it.timer !== "total";
  const byDefault = withDefault(platforms, lowMs).filter(mayBe);
  const byBoth = byDefault.filter((platform) => onPath.includes(platform));
  if (byBoth.length) {
    return { suspects: byBoth, why: `Headers show ${names(byBoth)}, whose default that is.` };
  }
  const hints = [
    onPath.length > 0 && `headers show ${names(onPath)} on the path`,
    byDefault.length > 0 && `that time is the default of ${names(byDefault)}`,
  ].filter(Boolean);
  const why = hints.length
    ? `Which layer does it is only a guess: ${hints.join(", and ")}.`
    : "Nothing shows which layer does it. If a test from another network passes, it is in this one.";
  return { suspects: onPath, why };
}

/** @param {Contact} contact @param {Limit} limit @param {Ended} beating @returns {Finding} */
function cutFinding(contact, limit, beating) {
  const { lowMs, highMs, cuts } = limit;
  const { base_ms, max_ms } = contact.report.hold;
  const timer = timerOf(beating, limit);
  const { suspects, why } = suspectsOf(contact, limit, timer);
  const { ending = "", status } = cuts[0]?.exchange ?? {};
  const when =
    lowMs === highMs
      ? `at ${duration(lowMs)}`
      : `between ${duration(lowMs)} and ${duration(highMs)}`;
  const safeMs = safeHold(lowMs);
  const severity = max_ms > lowMs ? "error" : max_ms > safeMs ? "warning" : "note";
  const detail = [
    why,
    {
      idle: "It is an idle timer: heartbeats get past it.",
      total: "It is a total timer: heartbeats do not help.",
      unknown: "Heartbeats did not get through, so the timer may be idle or total.",
    }[timer],
    `Holds of up to ${duration(safeMs)} are safe, and the gateway holds for up to ${duration(max_ms)}.`,
  ].join(" ");

  const seconds = Math.ceil(max_ms / 1000) + MARGIN_S;
  const longer = suspects
    .filter((platform) => seconds <= (platform.max_s ?? seconds))
    .flatMap((it) => fixesFor([it], timer === "total" && it.fixes?.total_cut ? "total_cut" : "cut"))
    .map((fix) => ({ ...fix, text: fix.text.replaceAll("{seconds}", String(seconds)) }));
  const shorter = {
    place: `${longer.length ? "Or shorten" : "Shorten"} the holds, in the gateway's settings`,
    text: `[hold]\nbase = "${Math.min(base_ms, safeMs) / 1000}s"\nmax = "${safeMs / 1000}s"`,
  };
  const fixes = severity === "note" ? [] : [...longer, ...(safeMs > 0 ? [shorter] : [])];
  const title = `Holds are cut ${when}, ${ENDINGS.get(ending) ?? `with a ${status}`}`;
  return { severity, title, detail, fixes };
}

/** @param {Contact} contact @param {Ended[]} holds @returns {Finding} */
function withoutLimit(contact, holds) {
  const failed = holds.filter((hold) => !hold.beats && hasFailed(hold));
  if (failed.length) {
    return {
      severity: "error",
      title: `${failed.length} of ${holds.length} holds failed, at no one age`,
      detail:
        "No timeout explains it. Run the test again. If it repeats, look for a network that drops connections, a limit on them, or a rule for one method.",
    };
  }
  const [topMs, maxMs] = [Math.max(...holds.map((it) => it.waitMs)), contact.report.hold.max_ms];
  const title = `Holds of up to ${duration(topMs)} get through`;
  if (topMs >= maxMs) return { severity: "fine", title };
  const detail = `No longer ones were tried, but the gateway holds for up to ${duration(maxMs)}.`;
  return { severity: "note", title, detail };
}

/** @param {Contact} contact @param {Ended} beating @param {Limit} [limit] @returns {Finding} */
function heartbeats({ onPath }, beating, limit) {
  if (beating.exchange.tookMs < 1000) {
    return { severity: "untested", title: "Buffering: the hold was too short to tell" };
  }
  if (isBuffered(beating)) {
    return {
      severity: "warning",
      title: "Replies are buffered",
      detail:
        "Heartbeats and Server-Sent Events are held back, by a proxy or a virus scanner. Plain polls still work.",
      fixes: fixesFor(onPath, "buffering"),
    };
  }
  if (hasFailed(beating) && (!limit || timerOf(beating, limit) === "idle")) {
    return {
      severity: "warning",
      title: `A hold with heartbeats was cut at ${duration(beating.exchange.tookMs)}`,
      detail: "If a layer limits the whole time of a reply, streams will reconnect that often.",
      fixes: fixesFor(onPath, "total_cut"),
    };
  }
  return { severity: "fine", title: "Nothing buffers replies" };
}

/** @param {Contact} contact @param {Ended[]} holds @returns {Finding[]} */
export function readHolds(contact, holds) {
  const beating = holds.find((hold) => hold.beats);
  if (!beating) throw new Error("a ladder has a hold with heartbeats");
  const limit = limitOf(holds);
  const findings = [
    limit ? cutFinding(contact, limit, beating) : withoutLimit(contact, holds),
    heartbeats(contact, beating, limit),
  ];
  const tries = Math.max(...holds.map((hold) => hold.tries));
  // A browser itself sends a request again if its connection closes before any reply.
  if (limit && tries > 1 && limit.cuts[0]?.exchange.ending === "status") {
    findings.push({
      severity: "warning",
      title: `A request that timed out is sent ${tries} times`,
      detail: `So clients see the limit of ${duration(limit.lowMs)} as ${duration(tries * limit.lowMs)}.`,
      fixes: fixesFor(contact.onPath, "retries"),
    });
  }
  return findings;
}
