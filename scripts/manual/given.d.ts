// The names that the manual's JavaScript leaves to its reader.

declare const client: import("longhold").Longhold;
declare const rows: unknown[];
declare function apply(event: import("longhold").LongholdEvent): void;
declare function Board(properties: { tickets: unknown[]; isLive: boolean }): null;
declare function fetchToken(): Promise<string>;
declare function render(tickets: Map<unknown, unknown>): void;
declare function replaceAll(all: unknown[]): void;
declare function showBadge(state: string): void;
declare function showProgress(progress: number): void;
declare function write(row: unknown): Promise<void>;
