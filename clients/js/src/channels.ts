/** Catches what the gateway would accept, but then answer with events that match no name here. */
export function checkChannels(channels: readonly string[]): string[] {
  if (!Array.isArray(channels) || !channels.length || channels.some((it) => /^$|[\s,]/.test(it))) {
    throw new TypeError('channels must be a list such as ["a", "b:*"], without spaces or commas');
  }
  return [...channels];
}

export function matches(patterns: string[], channel: string): boolean {
  return patterns.some((it) =>
    it.endsWith("*") ? channel.startsWith(it.slice(0, -1)) : it === channel,
  );
}
