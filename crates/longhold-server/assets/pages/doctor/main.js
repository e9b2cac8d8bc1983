import {
  byId,
  cleanToken,
  duration,
  element,
  messageOf,
  prose,
  takeTokenFromLink,
  update,
} from "../shared/page.js";
import { examine, makeContact, NeedsToken } from "./examine.js";
import { Path } from "./probe.js";
import { fateOf, LABELS, nameOf, reportText, worstFirst } from "./report.js";

/** @typedef {import("./examine.js").Examination} Examination */

const REDRAW_MS = 100;

const tokenField = byId("token", HTMLInputElement);
const longestField = byId("longest", HTMLInputElement);
const startButton = byId("start", HTMLButtonElement);
const reportField = byId("report", HTMLTextAreaElement);

/** @param {import("./examine.js").Hold} hold @param {number} longestMs */
function holdRow(hold, longestMs) {
  const { exchange, beganMs, waitMs } = hold;
  const soFarMs = exchange?.tookMs ?? (beganMs ? performance.now() - beganMs : 0);
  const [track, fill] = [element("div.track"), element("div")];
  track.style.width = `${(100 * waitMs) / longestMs}%`;
  fill.style.width = `${Math.min(100, (100 * soFarMs) / waitMs)}%`;
  track.append(fill);
  const tone = !exchange ? "note" : exchange.ending === "answered" ? "fine" : "error";
  const fate = exchange ? fateOf(hold) : `${Math.floor(soFarMs / 1000)} s so far`;
  return element(`li.${tone}`, element("span", nameOf(hold)), track, element("span", fate));
}

/** @param {import("./report.js").Finding} finding */
function findingRow({ severity, title, detail, fixes = [] }) {
  const text = element(
    "div",
    element(detail ? "strong" : "span", title),
    detail && element("p", ...prose(detail)),
    ...fixes.flatMap((fix) => [element("p.faint", fix.place), element("pre", fix.text)]),
  );
  return element(`li.${severity}`, element("span.badge", LABELS[severity]), text);
}

/** @param {Examination} examination */
function draw({ holds, findings }) {
  const longestMs = Math.max(...holds.map((hold) => hold.waitMs));
  const rows = holds.map((hold) => holdRow(hold, longestMs));
  update(byId("holds"), rows);
  update(byId("findings"), worstFirst(findings).map(findingRow));
  byId("ladder").hidden = holds.length === 0;
  byId("results").hidden = findings.length === 0;
}

/** @param {string} tone @param {string} title @param {string} detail */
function announce(tone, title, detail) {
  const verdict = byId("verdict");
  verdict.className = `card toned ${tone}`;
  verdict.replaceChildren(element("h3", title), element("p", detail));
  verdict.hidden = false;
}

/** @param {Examination} examination */
function conclude(examination) {
  const { findings, holds, contact } = examination;
  const errors = findings.filter((finding) => finding.severity === "error");
  const warnings = findings.filter((finding) => finding.severity === "warning");
  const topMs = Math.max(...holds.map((hold) => hold.waitMs));
  const list = (/** @type {{title: string}[]} */ all) => all.map((it) => `${it.title}.`).join(" ");
  if (errors.length) announce("error", "Something on the way breaks live updates", list(errors));
  else if (topMs < contact.report.hold.max_ms) {
    announce("note", `No trouble with holds of up to ${duration(topMs)}`, list(warnings));
  } else announce("fine", "Live updates get through", list(warnings) || "Nothing needs changing.");
  reportField.value = reportText(examination);
  byId("sharing").hidden = false;
}

async function run() {
  const contact = await makeContact(new Path(cleanToken(tokenField.value)));
  /** @type {Examination} */
  const examination = { contact, holds: [], findings: [] };
  const redrawing = setInterval(draw, REDRAW_MS, examination);
  try {
    await examine(examination, 1000 * longestField.valueAsNumber || undefined);
  } finally {
    clearInterval(redrawing);
    draw(examination);
  }
  conclude(examination);
}

/** @param {unknown} error */
function fail(error) {
  const isTokenMissing = error instanceof NeedsToken && !tokenField.value;
  byId("problem").textContent = isTokenMissing ? "This test needs a token." : messageOf(error);
  byId("verdict").hidden = true;
  if (error instanceof NeedsToken || tokenField.value) byId("token-label").hidden = false;
  if (error instanceof NeedsToken) tokenField.focus();
}

byId("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  for (const id of ["ladder", "results", "sharing"]) byId(id).hidden = true;
  byId("problem").textContent = byId("copied").textContent = "";
  announce("note", "Testing…", "The result will show here.");
  startButton.disabled = true;
  await run().catch(fail);
  startButton.disabled = false;
});

byId("copy").addEventListener("click", async () => {
  reportField.select();
  // The clipboard's own interface exists only on HTTPS.
  const isCopied = await Promise.resolve()
    .then(() => navigator.clipboard.writeText(reportField.value))
    .then(
      () => true,
      () => document.execCommand("copy"),
    );
  byId("copied").textContent = isCopied ? "Copied." : "It is selected; copy it yourself.";
});

function readLink() {
  tokenField.value = takeTokenFromLink() ?? tokenField.value;
  byId("token-label").hidden = tokenField.value !== "";
}

addEventListener("hashchange", readLink);
readLink();
