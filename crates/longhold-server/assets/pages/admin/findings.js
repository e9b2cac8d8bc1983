import { byId, duration, element, messageOf, prose, update } from "../shared/page.js";
import { loadPlatforms, names, withDefault } from "../shared/platforms.js";
import { percent } from "./charts.js";

/**
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} title
 * @property {string} evidence
 * @property {string} cause
 * @property {string} next_step
 * @property {string} fix
 * @property {number | null} cut_ms
 * @property {number} last_seen_ms
 */

/** @type {import("../shared/platforms.js").Platform[]} */
let platforms = [];
loadPlatforms().then((loaded) => {
  platforms = loaded;
});

/** @param {Finding} finding */
function suspects({ kind, cut_ms }) {
  if (cut_ms === null || kind === "client_timer") return "";
  const fitting = withDefault(platforms, cut_ms).filter(
    (platform) => kind !== "idle_cut" || platform.timer !== "total",
  );
  return fitting.length ? ` ${duration(cut_ms)} is the default of ${names(fitting)}.` : "";
}

/** @param {Finding} finding */
function advice(finding) {
  const part = (/** @type {string} */ name, /** @type {string} */ text) =>
    element("div", element("dt", name), element("dd", ...prose(text)));
  return element(
    "dl.advice",
    part("Cause", finding.cause),
    part("Next step", finding.next_step + suspects(finding)),
    part("Fix", finding.fix),
  );
}

/** @param {Finding} finding @param {number} nowMs */
function heading({ title, evidence, last_seen_ms }, nowMs) {
  const age = nowMs - last_seen_ms;
  const when = age < 120_000 ? "" : `, the last ${duration(age)} ago`;
  return element("div.heading", element("h3", title), element("p.faint", `${evidence}${when}.`));
}

/** @param {import("./main.js").Figures} figures */
function allClear({ sampled, sampled_closes }) {
  if (sampled === 0) {
    const detail = element("p.faint", "Findings show here as holds end.");
    return [element("div.heading", element("h3", "Nothing to judge yet"), detail)];
  }
  const detail = sampled_closes
    ? `${percent(sampled_closes / sampled)} were closed at scattered times, as when people leave pages.`
    : "None was closed before its answer.";
  const title = element("h3", "No sign that holds are being cut");
  return [element("div.heading", title, element("p.faint", detail))];
}

/** @param {import("./main.js").Figures} figures */
export function showFindings(figures) {
  const { findings, now_ms, sampled } = figures;
  const contents = findings.map((finding) => [heading(finding, now_ms), advice(finding)]);
  const tone = findings.length ? "error" : sampled ? "fine" : "untested";
  if (!findings.length) contents.push(allClear(figures));
  // The cards stay, so that a fix can be selected while the counts above it change.
  const section = byId("findings");
  while (section.children.length > contents.length) section.lastElementChild?.remove();
  contents.forEach((parts, index) => {
    const card = section.children[index] ?? section.appendChild(element("article"));
    card.className = `card toned ${tone}`;
    update(card, parts);
  });
  document.title = findings.length ? `(${findings.length}) longhold` : "longhold";
}

/** @param {import("./main.js").Figures} figures */
export function showWarnings({ warnings }) {
  const card = (/** @type {string} */ text) =>
    element(
      "article.card.toned.warning",
      element("div.heading", element("h3", "The store warns"), element("p", messageOf(text))),
    );
  update(byId("warnings"), warnings.map(card));
  byId("warnings").hidden = warnings.length === 0;
}
