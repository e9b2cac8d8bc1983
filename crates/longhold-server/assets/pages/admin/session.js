// The admin's token, and the requests that carry it.

import { authorization, cleanToken } from "../shared/page.js";

const PATIENCE_MS = 25_000;
/** Several gateways may share an origin, under different prefixes. */
const KEY = `longhold ${location.pathname}`;

export class Refusal extends Error {}

let token = "";
try {
  token = sessionStorage.getItem(KEY) ?? "";
} catch {
  // Storage is switched off, so the token lasts until a reload.
}

export function hasToken() {
  return token !== "";
}

/** @param {string} text Blank to sign out */
export function setToken(text) {
  token = cleanToken(text);
  try {
    sessionStorage.setItem(KEY, token);
  } catch {
    // As above.
  }
}

/**
 * @param {string} route
 * @param {object} [question]
 * @returns {Promise<any>}
 */
export async function ask(route, question) {
  const response = await fetch(`admin/api/${route}`, {
    method: question ? "POST" : "GET",
    body: JSON.stringify(question),
    headers: authorization(token),
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Error("the gateway does not answer");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const message = answer?.message ?? `something other than the gateway answered ${response.status}`;
  throw [401, 403].includes(response.status) ? new Refusal(message) : new Error(message);
}
