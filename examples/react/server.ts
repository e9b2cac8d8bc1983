// The application: it serves the page, runs exports, and signs tokens.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { SignJWT } from "jose";
import { Longhold } from "longhold";

const ROWS = 200;
const { LONGHOLD_URL: gateway = "", LONGHOLD_AUTH_SECRET: secret = "", PORT: port } = process.env;

function sign(grants: { subscribe?: string[]; publish?: string[] }): Promise<string> {
  const token = new SignJWT({ longhold: grants }).setProtectedHeader({ alg: "HS256" });
  return token.setIssuedAt().setExpirationTime("1h").sign(new TextEncoder().encode(secret));
}

const client = new Longhold({ url: gateway, token: () => sign({ publish: ["exports:*"] }) });

async function runExport(channel: string): Promise<void> {
  const job = client.job(channel, "job");
  try {
    for (let row = 1; row <= ROWS; row++) {
      job.update({ progress: row, total: ROWS });
      await sleep(20); // The work.
    }
    await job.done();
  } catch (error) {
    await job.fail(error);
  }
}

const files = new Map([
  ["/", { type: "text/html", body: readFileSync("index.html") }],
  ["/page.js", { type: "text/javascript", body: readFileSync("dist/page.js") }],
]);

createServer(async (request, response) => {
  if (request.method === "POST" && request.url === "/exports") {
    // A token grants whole channels, so each export has its own.
    const channel = `exports:${randomUUID()}`;
    runExport(channel).catch(console.error);
    const url = `${gateway}/v1/channels/${channel}/state/job`;
    const body = JSON.stringify({ url, token: await sign({ subscribe: [channel] }) });
    return response.writeHead(202, { "content-type": "application/json" }).end(body);
  }
  const file = files.get(request.url ?? "");
  if (!file) return response.writeHead(404).end();
  response.writeHead(200, { "content-type": file.type }).end(file.body);
}).listen(Number(port), "127.0.0.1", () => console.log(`Open http://127.0.0.1:${port}`));
