/** All the time and chance that the package uses, in one place so that a test can replace them. */
export const runtime = {
  /** For durations: it never steps back. */
  now: () => performance.now(),
  wallClock: () => Date.now(),
  random: () => Math.random(),
  /** Returns a function that cancels the timer. */
  timer(ms: number, fire: () => void): () => void {
    // A longer delay would overflow, and fire at once.
    const id = setTimeout(fire, Math.min(ms, 2 ** 31 - 1));
    return () => clearTimeout(id);
  },
};
