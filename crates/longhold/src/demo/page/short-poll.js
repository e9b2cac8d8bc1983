// The old way, for comparison: ask every 5 seconds, whether or not there is news.

/** @import { Lane } from "./timeline.js" */
import { CHANNEL } from "./board.js";

const INTERVAL_MS = 5000;

/**
 * @param {Lane} lane
 * @param {string} after
 */
export async function pollEveryFiveSeconds(lane, after) {
  for (;;) {
    try {
      const url = `/v1/events?channel=${CHANNEL}&wait=0&after=${after}`;
      const response = await lane.fetch(url, { signal: AbortSignal.timeout(INTERVAL_MS) });
      if (response.status === 410) after = "now";
      if (response.ok) {
        const page = await response.json();
        for (const event of page.events) lane.saw(event);
        after = page.next_cursor;
      }
    } catch {
      // The lane shows the failure, and the next turn is the retry.
    }
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  }
}
