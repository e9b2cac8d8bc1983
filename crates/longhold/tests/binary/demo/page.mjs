// Uses the demo's page as a visitor would: node page.mjs CHECK URL CHROMIUM

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";

const packages = new URL("../../../../../clients/js/node_modules/", import.meta.url);
assert(existsSync(packages), "this test needs Playwright: run `npm ci` in clients/js");
const { chromium } = createRequire(packages)("playwright-core");

const [check, url, executablePath] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const page = await browser.newPage({ reducedMotion: "reduce" });
page.setDefaultTimeout(50_000);

const press = (name) => page.getByRole("button", { name, exact: true }).click();
const see = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const isPoll = (request) => request.url().endsWith("/v1/poll");
const pollAnswered = (status) =>
  page.waitForResponse((reply) => isPoll(reply.request()) && reply.status() === status);

/** The desk changes tickets too, but with this number the ticket is the last that it would pick. */
async function write(key, ticket) {
  const body = JSON.stringify({ number: 9000, stage: "new", ...ticket });
  const reply = await fetch(`${url}/v1/channels/tickets/state/${key}`, { method: "PUT", body });
  assert(reply.ok);
}

const checks = {
  async tickets() {
    const html = `<img src=x onerror="document.title='run'"><b>&amp;</b>`;
    await page.getByLabel("A new ticket's title").fill(html);
    await press("Add ticket");
    await see("#stage-new .title", html);
    await page.locator(".ticket", { hasText: html }).locator(".forward").click();
    await see("#stage-working .title", html);

    await write("published", { title: "Sent by a script", topic: html });
    await see(".topic", html);
    assert.equal(await page.locator(".ticket :is(img, b)").count(), 0);

    await see("#long .delay", /\d/);
    await see("#short .delay", /\d/);
  },

  async exports() {
    await press("Start one that fails");
    await see("#export-message", "Failed at row 7,560: The disk is full");
    await press("Start");
    await see("#export-message", "Done: 12,000 rows");
    assert.equal(await page.locator("#export-bar").evaluate((bar) => bar.position), 1);
  },

  async offline() {
    await Promise.all([page.waitForResponse("**/demo/activity"), press("Go offline")]);
    await see("#state", "Offline");
    await write("missed", { title: "Written while away" });
    await page.waitForTimeout(500);
    assert.equal(await page.getByText("Written while away").count(), 0);

    await press("Go offline");

    await see(".title", "Written while away");
    await see("#state", "Live");
    await see("#journal li", "caught up");
    await see("#count-resyncs", /^0$/);
  },

  async expiry() {
    await press("Go offline");
    await write("lost", { title: "Its event was removed" });
    await Promise.all([page.waitForResponse("**/demo/expiry"), press("Expire the cursor")]);

    const [refusal] = await Promise.all([pollAnswered(410), press("Go offline")]);

    assert.equal((await refusal.json()).reason, "retention");
    await see(".title", "Its event was removed");
    await see("#count-resyncs", /^1$/);

    // The button also works by itself.
    await press("Expire the cursor");
    await see("#count-resyncs", /^2$/);
    await write("later", { title: "Written after the resync" });
    await see(".title", "Written after the resync");
    await see("#state", "Live");
  },

  async cuts() {
    const asksFor = (fits) =>
      page.waitForRequest((it) => isPoll(it) && fits(it.postDataJSON().wait));
    const shortened = asksFor((wait) => wait > 0 && wait < 3);
    await Promise.all([pollAnswered(504), shortened, page.locator("#cut").click()]);
    await see("#journal li", "Holds are now");
    await write("through", { title: "Written behind the proxy" });
    await see(".title", "Written behind the proxy");

    await Promise.all([asksFor((wait) => wait > 20), page.locator("#cut").click()]);
  },
};

try {
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  assert((await fetch(`${url}/client.js`)).ok, "the gateway does not serve its client");
  await page.goto(url);
  await see("#state", "Live");
  await checks[check]();
  assert.deepEqual(errors, []);
} finally {
  await browser.close();
}
