import { expect, test } from "vitest";
import { parseJson, stringifyJson } from "../src/json.ts";

test.for([
  ["9007199254740991", 9007199254740991],
  ["9007199254740992", 9007199254740992n],
  ["-9007199254740993", -9007199254740993n],
  ["0.90071992547409930", 0.9007199254740993],
  ["9007199254740993.0", 9007199254740992],
  ["9007199254740993e1", 90071992547409940],
  ['"9007199254740993"', "9007199254740993"],
  [
    '["\\"",9007199254740993,"\\\\",9007199254740995]',
    ['"', 9007199254740993n, "\\", 9007199254740995n],
  ],
  [
    '{"9007199254740993":{"a":[9007199254740993]}}',
    { "9007199254740993": { a: [9007199254740993n] } },
  ],
])("%s is read with every digit of an integer", ([text, value]) => {
  expect(parseJson(text)).toEqual(value);
});

test("a bigint is written as its digits, and a string of digits as a string", () => {
  expect(stringifyJson({ a: [-9007199254740993n, "7"], b: 7n })).toBe(
    '{"a":[-9007199254740993,"7"],"b":7}',
  );
});

test.for(["09007199254740993", "[9007199254740993", '"9007199254740993', "9007199254740993-1"])(
  "%s is still no JSON",
  (text) => {
    expect(() => parseJson(text)).toThrow(SyntaxError);
  },
);

test("a megabyte of escapes does not overflow the pattern", () => {
  const value = ['"\\'.repeat(250_000), 9007199254740993n];
  expect(parseJson(stringifyJson(value))).toEqual(value);
});
