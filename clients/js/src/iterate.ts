import type { FollowOptions, SubscribeOptions, Subscription } from "./subscription-types.js";
import type { LongholdEvent } from "./types.js";

/** A subscription as an iterator. An event counts as handled when the next one is asked for. */
export async function* iterate<T>(
  subscribe: (options: SubscribeOptions<T>) => Subscription,
  options: FollowOptions,
): AsyncGenerator<LongholdEvent<T>, void> {
  let offer: (event?: LongholdEvent<T>) => void;
  let handler: { resolve(value?: unknown): void; reject(): void } | undefined;
  let hasEnded = false;
  const subscription = subscribe({
    ...options,
    onEvent: (event) =>
      new Promise((resolve, reject) => {
        handler = { resolve, reject };
        offer(event);
      }),
  });
  const end = () => {
    hasEnded = true;
    offer();
  };
  subscription.done.then(end, end);

  try {
    while (!hasEnded) {
      const event = await new Promise<LongholdEvent<T> | undefined>((resolve) => {
        offer = resolve;
        handler?.resolve();
      });
      if (event) yield event;
    }
  } finally {
    subscription.close();
    // The loop's body may have thrown, so the last event must not count as handled.
    handler?.reject();
    await subscription.done;
  }
}
