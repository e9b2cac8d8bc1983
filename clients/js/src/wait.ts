import { runtime } from "./runtime.js";

export type Undo = () => void;

export function listen(target: EventTarget | undefined, type: string, listener: () => void): Undo {
  target?.addEventListener(type, listener);
  return () => target?.removeEventListener(type, listener);
}

/** A wait that `signal` can end. However it ends, all that `start` has set up is undone. */
export async function waitFor<T = void>(
  signal: AbortSignal | undefined,
  start: (resolve: (value: T) => void, reject: (error: unknown) => void) => Undo[],
): Promise<T> {
  signal?.throwIfAborted();
  const undos: Undo[] = [];
  try {
    return await new Promise<T>((resolve, reject) => {
      undos.push(listen(signal, "abort", () => reject(signal?.reason)));
      undos.push(...start(resolve, reject));
    });
  } finally {
    for (const undo of undos) undo();
  }
}

export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  if (ms > 0) await waitFor(signal, (resolve) => [runtime.timer(ms, resolve)]);
}

/** Gives up on `work` after `ms`, or on `signal`, even if it ignores being aborted. */
export async function withDeadline<T>(
  ms: number,
  signal: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController();
  try {
    return await waitFor<T>(signal, (resolve, reject) => {
      work(controller.signal).then(resolve, reject);
      return [
        runtime.timer(ms, () => reject(new Error(`no reply in ${ms} ms`))),
        // In the same tick, so that a request which is about to be sent is not.
        listen(signal, "abort", () => controller.abort()),
      ];
    });
  } catch (error) {
    controller.abort();
    throw error;
  }
}
