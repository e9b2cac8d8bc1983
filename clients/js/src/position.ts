/** Whether `cursor` lies beyond `after`, which may also be `start` or `now`. */
export function isBeyond(cursor: string, after: string): boolean {
  return !isCursor(after) || cursor > after;
}

export function isCursor(after: string): boolean {
  return !/^(start|now)$/i.test(after);
}
