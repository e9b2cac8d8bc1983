import { jobHasEnded } from "longhold";
import { usePoll } from "longhold/react";
import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";

interface Export {
  url: string;
  token: string;
}

interface Job {
  status: string;
  progress?: number;
  total?: number;
  message?: string;
}

function Progress({ url, token }: Export) {
  const { status, data, error, retry } = usePoll<Job>(url, {
    hold: 25_000,
    headers: { authorization: `Bearer ${token}` },
    isDone: jobHasEnded,
  });
  if (status === "error") {
    return (
      <p role="alert">
        {String(error)}{" "}
        <button type="button" onClick={retry}>
          Try again
        </button>
      </p>
    );
  }
  return (
    <>
      <progress aria-label="Export" value={data?.progress} max={data?.total} />
      <p role="status">{data ? describe(data) : "Waiting for the worker"}</p>
    </>
  );
}

function describe({ status, progress = 0, total, message }: Job): string {
  if (status === "running") return `Row ${progress} of ${total}`;
  if (status === "stalled") return "The worker has gone quiet";
  return status === "done" ? `Exported ${total} rows` : `Failed: ${message}`;
}

function App() {
  // Kept for the tab, so that a reload finds its export again.
  const [current, setCurrent] = useState<Export | null>(() =>
    JSON.parse(sessionStorage.getItem("export") ?? "null"),
  );
  async function start() {
    const text = await (await fetch("/exports", { method: "POST" })).text();
    sessionStorage.setItem("export", text);
    setCurrent(JSON.parse(text));
  }
  return (
    <>
      <h1>Export</h1>
      {current && <Progress {...current} />}
      <button type="button" onClick={start}>
        Start an export
      </button>
    </>
  );
}

createRoot(document.querySelector("main") as HTMLElement).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
