import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { chromium } from "../../clients/js/node_modules/playwright-core/index.mjs";

async function freePorts(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => server.address().port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

async function startExample(context) {
  const [PORT, GATEWAY_PORT] = await freePorts(2);
  const env = { ...process.env, PORT, GATEWAY_PORT };
  const run = spawn("./run", { env, detached: true, stdio: ["ignore", "pipe", "inherit"] });
  for await (const line of createInterface({ input: run.stdout })) {
    context.after(() => process.kill(-run.pid, "SIGKILL"));
    return line.replace("Open ", "");
  }
  throw new Error("the example did not start");
}

test("the bar fills, outlasts a reload, and shows no one else's export", async (context) => {
  const url = await startExample(context);
  const executablePath = execFileSync("which", [process.env.CHROMIUM ?? "chromium"]);
  const browser = await chromium.launch({ executablePath: `${executablePath}`.trim() });
  context.after(() => browser.close());
  const page = await browser.newPage();
  page.setDefaultTimeout(120_000);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));

  await page.goto(url);
  await page.getByRole("button", { name: "Start an export" }).click();
  await page.getByText(/^(Row \d+ of 200|Exported)/).waitFor();
  await page.reload();
  await page.getByText("Exported 200 rows").waitFor();
  assert.equal(await page.getByRole("progressbar").evaluate((bar) => bar.position), 1);

  const status = await page.evaluate(async () => {
    const { token } = JSON.parse(sessionStorage.getItem("export"));
    const other = await (await fetch("/exports", { method: "POST" })).json();
    return (await fetch(other.url, { headers: { authorization: `Bearer ${token}` } })).status;
  });
  assert.equal(status, 403);
  assert.deepEqual(errors, []);
});
