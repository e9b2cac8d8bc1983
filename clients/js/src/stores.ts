/** Keeps one subscription's cursor. */
export interface CursorStore {
  /** The saved cursor, or nothing if there is none yet. */
  load(): string | null | undefined | Promise<string | null | undefined>;
  /** The cursor moves only once this has succeeded. */
  save(cursor: string): unknown;
}

/** Lets one subscription go on where another has ended. */
export function memoryStore(): CursorStore {
  let saved: string | undefined;
  return {
    load: () => saved,
    save(cursor) {
      saved = cursor;
    },
  };
}

/** Keeps the cursor under `key`, by default in `localStorage`, which all tabs have in common. */
export function browserStore(key: string, storage?: Storage): CursorStore {
  // Looked up late, so that making the store is harmless on a server.
  const area = () => storage ?? localStorage;
  return { load: () => area().getItem(key), save: (cursor) => area().setItem(key, cursor) };
}
