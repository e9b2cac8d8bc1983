/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} within
 * @returns {T}
 */
export function find(selector, kind, within = document) {
  const element = within.querySelector(selector);
  if (!(element instanceof kind)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Whatever `text` holds, it is shown as text.
 * @param {string} selector
 * @param {unknown} text
 * @param {ParentNode} within
 */
export function show(selector, text, within = document) {
  const element = find(selector, HTMLElement, within);
  if (element.textContent !== `${text}`) element.textContent = `${text}`;
}

/** @param {number} ms */
export function duration(ms) {
  return ms < 1000 ? `${Math.round(ms)} ms` : `${Number((ms / 1000).toFixed(1))} s`;
}

export const prefersStillness = matchMedia("(prefers-reduced-motion: reduce)");
