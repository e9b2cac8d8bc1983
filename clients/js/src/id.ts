/** 128 random bits. `crypto.randomUUID` would do, but pages on plain HTTP lack it. */
export function randomId(): string {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
