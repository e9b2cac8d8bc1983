// The export's progress bar, fed by held reads of one key.

import { jobHasEnded, poll } from "/client.js";
import { find, show } from "./dom.js";
import { control, networkFetch } from "./network.js";

/** @typedef {{ status: string, progress: number, total: number, message?: string }} Export */

const BUTTONS = { "#export-start": "export", "#export-fail": "failing-export" };

let following = new AbortController();

export function offerExports() {
  for (const [selector, route] of Object.entries(BUTTONS)) {
    find(selector, HTMLButtonElement).addEventListener("click", () => start(route));
  }
}

/** @param {string} route */
async function start(route) {
  following.abort();
  following = new AbortController();
  const { signal } = following;
  try {
    const key = await control("POST", route);
    await poll(`/v1/channels/exports/state/${key}`, {
      hold: 25_000,
      isDone: jobHasEnded,
      onUpdate: showExport,
      // The page may be offline for as long as its user likes.
      maxFailures: Number.POSITIVE_INFINITY,
      backoffCap: 1000,
      fetch: networkFetch,
      signal,
    });
  } catch (error) {
    if (!signal.aborted)
      showExport({ status: "failed", progress: 0, total: 1, message: `${error}` });
  }
}

/** @param {Export} job */
function showExport({ status, progress, total, message }) {
  const [rows, all] = [progress, total].map((count) => count.toLocaleString("en"));
  /** @type {Record<string, string>} */
  const words = {
    running: `Writing row ${rows} of ${all}`,
    done: `Done: ${all} rows`,
    failed: `Failed at row ${rows}: ${message}`,
  };
  find("#export", HTMLElement).dataset.status = status;
  find("#export-bar", HTMLProgressElement).value = progress / total;
  show("#export-percent", `${Math.floor((100 * progress) / total)}%`);
  show("#export-message", words[status] ?? status);
}
