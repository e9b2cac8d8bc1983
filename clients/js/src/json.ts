import { randomId } from "./id.js";

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"?|-?\d[\d.eE+-]*/g;

/** Like `JSON.parse`, but an integer that a `number` cannot hold exactly becomes a `bigint`. */
export function parseJson(text: string): unknown {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  // Not every runtime shows a reviver the source, so such integers cross as marked strings.
  const mark = randomId();
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?[1-9]\d*$/.test(token) && !Number.isSafeInteger(Number(token))
      ? `"${mark}${token}"`
      : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}

/**
 * Like `JSON.stringify`, but a `bigint` is written as its digits.
 * @internal
 */
export function stringifyJson(value: unknown): string {
  const mark = randomId();
  const marked = JSON.stringify(value ?? null, (_, item) =>
    typeof item === "bigint" ? mark + item : item,
  );
  return marked.replace(new RegExp(`"${mark}(-?\\d+)"`, "g"), "$1");
}
