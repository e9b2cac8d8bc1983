/** @import { LongholdEvent } from "/client.js" */
/** @import { Change } from "./board.js" */
import { Longhold } from "/client.js";
import { Board, CHANNEL } from "./board.js";
import { find } from "./dom.js";
import { offerExports } from "./export.js";
import { narrator, showState, tell, tellError } from "./journal.js";
import { control, isOffline, networkFetch, setOffline } from "./network.js";
import { pollEveryFiveSeconds } from "./short-poll.js";
import { Lane } from "./timeline.js";

const longLane = new Lane("#long");
const board = new Board(new Longhold({ url: location.origin, fetch: networkFetch, share: false }));
const firstCursor = await board.reload();
let subscription = follow(firstCursor);
pollEveryFiveSeconds(new Lane("#short"), firstCursor);
offerExports();
tell("note", "Loaded a snapshot, and following from its cursor.");

/**
 * All that an application needs to stay current.
 * @param {string | undefined} after
 */
function follow(after) {
  // Tabs usually share one request. Here each has its own to show and to break.
  const client = new Longhold({ url: location.origin, fetch: longLane.fetch, share: false });
  return client.subscribe({
    channels: [CHANNEL],
    after,
    /** @param {LongholdEvent<Change>} event */
    onEvent(event) {
      longLane.saw(event);
      board.apply(event);
    },
    onResync: () => board.reload(),
    onStatus: narrator(),
    onError(error, { state }) {
      if (state === "stopped") tellError(error);
    },
  });
}

const offlineButton = onPress("#offline", async (button) => {
  setOffline(!isOffline());
  button.ariaPressed = `${isOffline()}`;
  if (!isOffline()) return;
  showState("offline");
  tell("trouble", "Offline, while tickets go on changing. Press again to return.");
  await control("POST", "activity");
});

onPress("#expire", async () => {
  const wasOffline = isOffline();
  offlineButton.disabled = true;
  setOffline(true);
  tell("note", "Staying away until the log has moved on.");
  try {
    await control("POST", "expiry");
  } finally {
    setOffline(wasOffline);
    offlineButton.disabled = false;
  }
});

onPress("#cut", async (button) => {
  const shouldCut = button.ariaPressed !== "true";
  await control(shouldCut ? "PUT" : "DELETE", "cuts");
  button.ariaPressed = `${shouldCut}`;
  if (shouldCut) return tell("note", "A proxy now answers 504 to any request that lasts 3 s.");
  // Left alone, the client would take many minutes to lengthen its holds again.
  subscription.close();
  await subscription.done;
  subscription = follow(subscription.status.cursor);
  tell("note", "The proxy is gone. A fresh client starts with full holds.");
});

/**
 * A press is ignored until the last one has been dealt with.
 * @param {string} selector
 * @param {(button: HTMLButtonElement) => Promise<void>} action
 */
function onPress(selector, action) {
  const button = find(selector, HTMLButtonElement);
  button.addEventListener("click", async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await action(button).catch(tellError);
    button.ariaBusy = null;
  });
  return button;
}
