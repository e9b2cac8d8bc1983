// What both pages are built with. Text only ever enters the document as text nodes.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @param {string} name A tag, with any classes after dots
 * @param {...Child} children
 */
export function element(name, ...children) {
  const [tag = "div", ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.flatMap((child) => (child ? [child] : [])));
  return made;
}

/**
 * @template {Element} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [kind]
 * @returns {T}
 */
export function byId(id, kind) {
  /** @type {Element | null} */
  const found = document.getElementById(id);
  if (!found || (kind && !(found instanceof kind))) throw new Error(`the page has no ${id}`);
  return /** @type {T} */ (found);
}

/**
 * Leaves what has not changed alone, so that text stays selected and is not read out again.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
}

/** Sets what is between backticks as code, unless it is a user's, in quotes. @param {string} text */
export function prose(text) {
  const parts = text.split(/("(?:\\.|[^"\\])*"|`[^`]*`)/);
  return parts.map((part) => (/^`.*`$/.test(part) ? element("code", part.slice(1, -1)) : part));
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 0.995) return `${ms.toFixed(2)} ms`;
  if (ms < 9.95) return `${ms.toFixed(1)} ms`;
  if (ms < 999.5) return `${ms.toFixed(0)} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  if (ms < 7_200_000) return `${(ms / 60_000).toFixed(0)} min`;
  return `${(ms / 3_600_000).toFixed(0)} h`;
}

/** @param {unknown} error */
export function messageOf(error) {
  const text = error instanceof Error ? error.message : String(error);
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}`.replace(/\.?$/, ".");
}

/** A token as it is pasted: perhaps quoted, wrapped, or after "Bearer". @param {string} text */
export function cleanToken(text) {
  const token = text.replace(/^.*\bbearer\s+/is, "").replace(/[\s"']/g, "");
  if (/[^!-~]/.test(token)) throw new Error("that is not a token; copy it again, whole");
  return token;
}

/** Takes `#token=…` out of the address, which a browser sends to no server. */
export function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) history.replaceState(null, "", location.pathname + location.search);
  return token;
}

/** @param {string} token @returns {Record<string, string>} */
export function authorization(token) {
  return token ? { Authorization: `Bearer ${token}` } : {};
}
