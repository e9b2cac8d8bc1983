import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";

/** Loopback under a name that makes a page no secure context. */
export const PLAIN_HOST = "plain.test";

function findChromium() {
  const folders = process.env.PATH.split(delimiter);
  const names = ["chromium", "chromium-browser"];
  const paths = names.flatMap((name) => folders.map((folder) => join(folder, name)));
  const found = process.env.CHROMIUM ?? paths.find(existsSync);
  if (!found) throw new Error("there is no chromium on PATH; install it, or set CHROMIUM");
  return found;
}

/**
 * Starts Chromium, and speaks the DevTools protocol to it over a pipe. Playwright will not do:
 * it keeps every page visible, so that none can be hidden or frozen.
 */
export async function startChromium() {
  const profile = mkdtempSync(join(tmpdir(), "longhold-chromium-"));
  const flags = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
    `--user-data-dir=${profile}`,
    `--host-resolver-rules=MAP ${PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`,
    ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
    "about:blank",
  ];
  const stdio = ["ignore", "ignore", "pipe", "pipe", "pipe"];
  const child = spawn(findChromium(), flags, { stdio });
  await once(child, "spawn");
  const [, , log, commands, replies] = child.stdio;

  const open = new Map();
  let count = 0;
  let logged = "";
  let unread = "";
  log.on("data", (text) => {
    logged = (logged + text).slice(-2000);
  });
  child.on("exit", () => {
    for (const { reject } of open.values()) reject(new Error(`Chromium has ended:\n${logged}`));
  });
  replies.setEncoding("utf8").on("data", (text) => {
    const messages = (unread + text).split("\0");
    unread = messages.pop();
    for (const { id, result, error } of messages.map((message) => JSON.parse(message))) {
      if (error) open.get(id)?.reject(new Error(error.message));
      else open.get(id)?.resolve(result);
      open.delete(id);
    }
  });

  const send = (method, params, sessionId) =>
    new Promise((resolve, reject) => {
      open.set(++count, { resolve, reject });
      commands.write(`${JSON.stringify({ id: count, method, params, sessionId })}\0`);
    });

  return {
    send,
    async stop() {
      send("Browser.close").catch(() => {});
      // Its helpers write to the profile for as long as they hold its pipes.
      await once(child, "close");
      rmSync(profile, { recursive: true, force: true, maxRetries: 10 });
    },
  };
}
