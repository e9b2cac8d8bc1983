import { Longhold } from "/live/client.js";

const CONNECTION_LABELS = {
  connecting: "Connecting",
  live: "Live",
  retrying: "Reconnecting",
  stale: "Catching up",
  offline: "Offline",
  stopped: "Stopped",
};

const list = document.querySelector("#tickets");
const notice = document.querySelector("#notice");
const form = document.querySelector("#new-ticket");

/** Replaces the list, and returns the cursor from which to follow its changes. */
async function reload() {
  const { cursor, tickets } = await (await ask("/tickets")).json();
  list.replaceChildren();
  for (const ticket of tickets) show(ticket);
  return cursor;
}

/** Each event carries the whole ticket, so one that the list already reflects does no harm. */
function show(ticket) {
  const item = document.getElementById(`ticket-${ticket.number}`) ?? addItem(ticket.number);
  const time = new Date(ticket.updated_at).toLocaleTimeString([], { timeStyle: "short" });
  item.dataset.status = ticket.status;
  item.querySelector("h3").textContent = ticket.title;
  item.querySelector("p").textContent = `#${ticket.number} · ${ticket.customer} · ${time}`;
  for (const button of item.querySelectorAll("button")) {
    button.ariaPressed = button.value === ticket.status;
  }
}

function addItem(number) {
  const item = document.querySelector("#ticket").content.firstElementChild.cloneNode(true);
  item.id = `ticket-${number}`;
  item.dataset.number = number;
  for (const button of item.querySelectorAll("button")) {
    button.onclick = () => send(`/tickets/${number}/status`, { status: button.value });
  }
  const older = [...list.children].find((other) => Number(other.dataset.number) < number);
  return list.insertBefore(item, older ?? null);
}

function showConnection({ state }) {
  const badge = document.querySelector("#connection");
  if (badge.dataset.state === state) return;
  badge.dataset.state = state;
  badge.textContent = CONNECTION_LABELS[state];
}

/** Changes nothing in the list: the writer learns of its own change from the event, as all do. */
async function send(url, fields) {
  const headers = { "X-CSRFToken": document.querySelector("[name=csrfmiddlewaretoken]").value };
  notice.textContent = "";
  try {
    await ask(url, { method: "POST", headers, body: new URLSearchParams(fields) });
    return true;
  } catch (error) {
    notice.textContent = error.message;
    return false;
  }
}

async function ask(url, options) {
  const reply = await fetch(url, { ...options, signal: AbortSignal.timeout(30_000) });
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  throw new Error(error ?? `The server answered ${reply.status}. Reload the page.`);
}

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  button.disabled = true;
  if (await send("/tickets/new", new FormData(form))) form.reset();
  button.disabled = false;
});

try {
  // There is no token: the session cookie goes with each poll.
  const subscription = new Longhold({ url: "/live" }).subscribe({
    channels: JSON.parse(document.querySelector("#channels").textContent),
    after: await reload(),
    onEvent: (event) => show(event.data),
    onResync: reload,
    onStatus: showConnection,
  });
  await subscription.done;
} catch (error) {
  console.error(error);
  showConnection({ state: "stopped" });
  notice.textContent = "Live updates have stopped. Reload the page, and sign in if it asks.";
}
