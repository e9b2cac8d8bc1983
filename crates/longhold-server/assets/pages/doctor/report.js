// Findings, and the text that is copied.

import { duration } from "../shared/page.js";

/**
 * @typedef {"fine" | "note" | "warning" | "error" | "untested"} Severity
 * @typedef {{place: string, text: string}} Fix
 * @typedef {{severity: Severity, title: string, detail?: string, fixes?: Fix[]}} Finding
 * @typedef {import("./examine.js").Hold} Hold
 */

export const LABELS = {
  error: "Problem",
  warning: "Warning",
  note: "Note",
  untested: "Untested",
  fine: "Fine",
};

/**
 * @param {import("../shared/platforms.js").Platform[]} platforms
 * @param {string} id
 * @returns {Fix[]}
 */
export function fixesFor(platforms, id) {
  return platforms.flatMap(({ name, fixes }) =>
    fixes?.[id] ? [{ place: `In ${name}`, text: fixes[id] }] : [],
  );
}

/** @param {Finding[]} findings */
export function worstFirst(findings) {
  const rank = (/** @type {Finding} */ finding) => Object.keys(LABELS).indexOf(finding.severity);
  return [...findings].sort((a, b) => rank(a) - rank(b));
}

/** @param {Hold} hold */
export function nameOf({ waitMs, beats, method }) {
  return `${duration(waitMs)}, ${beats ? "with heartbeats" : `silent ${method}`}`;
}

/** @param {Hold} hold */
export function fateOf({ exchange }) {
  if (!exchange) return "waiting";
  if (exchange.ending === "answered") return "got through";
  if (exchange.ending === "silence") return "no reply";
  const how = exchange.ending === "status" ? exchange.status : exchange.ending;
  return `${how} at ${duration(exchange.tookMs)}`;
}

/**
 * It quotes no error page and no header's value, since a proxy may repeat a credential in those.
 * @param {import("./examine.js").Examination} examination
 */
export function reportText({ contact, holds, findings }) {
  const lines = [
    "longhold doctor, in a browser",
    `Address: ${new URL(".", location.href).href.replace(/\/\/[^/]*@/, "//")}`,
    `Time: ${new Date().toISOString()}`,
    `Browser: ${navigator.userAgent}`,
    `Gateway: ${contact.report.version}, holds of up to ${duration(contact.report.hold.max_ms)}`,
    `On the path: ${contact.onPath.map((platform) => platform.name).join(", ") || "nothing known"}`,
    "",
  ];
  for (const { severity, title, detail, fixes = [] } of worstFirst(findings)) {
    const advice = fixes.flatMap((fix) => [`${fix.place}:`, fix.text.replace(/^/gm, "  ")]);
    const rest = [detail ?? [], advice].flat().map((text) => text.replace(/^/gm, "  "));
    lines.push(`${LABELS[severity]}: ${title}`, ...rest);
  }
  lines.push("", "Holds:", ...holds.map((hold) => `  ${nameOf(hold)}: ${fateOf(hold)}`));
  return `${lines.join("\n")}\n`;
}
