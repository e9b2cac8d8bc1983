// What is known of proxies and platforms. The command reads the same file.

/**
 * @typedef {object} Platform
 * @property {string} name
 * @property {number} [default_s]
 * @property {number} [max_s]
 * @property {"idle" | "first_byte" | "total"} timer
 * @property {number[]} [statuses]
 * @property {Fingerprint} [fingerprint]
 * @property {Record<string, string>} [fixes]
 *
 * @typedef {object} Fingerprint
 * @property {string[]} [reply_headers]
 * @property {string[]} [request_headers]
 * @property {string} [page]
 * @property {boolean} [page_is_whole]
 * @property {boolean} [page_needs_header]
 */

/** Without them a finding only says less. @returns {Promise<Platform[]>} */
export async function loadPlatforms() {
  try {
    const address = new URL("platforms.json", import.meta.url);
    return (await (await fetch(address, { signal: AbortSignal.timeout(10_000) })).json()).platforms;
  } catch {
    return [];
  }
}

/** Those that cut at this time unless told otherwise. @param {Platform[]} all @param {number} ms */
export function withDefault(all, ms) {
  const isNear = (/** @type {number} */ seconds) => Math.abs(seconds * 1000 - ms) <= 500;
  return all.filter((platform) => platform.default_s && isNear(platform.default_s));
}

/** @param {Platform[]} platforms */
export function names(platforms) {
  const list = new Intl.ListFormat("en-GB", { type: "conjunction" });
  return list.format(platforms.map((platform) => platform.name));
}
