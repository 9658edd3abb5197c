// Repeats requests while the tab is visible and updates are not paused.

/** @type {Set<() => void>} */
const activePollers = new Set();
let isPaused = false;

/**
 * Calls `load` now and `intervalMs` after each result, until `signal` aborts. The result of a superseded
 * request is discarded. Returns a function that reloads immediately.
 * @template T
 * @param {object} job
 * @param {() => Promise<T>} job.load
 * @param {(data: T) => void} job.onData
 * @param {(error: unknown) => void} job.onError
 * @param {AbortSignal} [job.signal]
 * @param {number} [job.intervalMs]
 */
export function startPolling({ load, onData, onError, signal, intervalMs = 2000 }) {
  let latestRequestId = 0;
  let timer = 0;
  async function refresh() {
    clearTimeout(timer);
    const requestId = ++latestRequestId;
    const isCurrent = () => requestId === latestRequestId && !signal?.aborted;
    try {
      const data = await load();
      if (isCurrent()) onData(data);
    } catch (error) {
      if (isCurrent()) onError(error);
    }
    if (isCurrent()) timer = setTimeout(() => isPollingEnabled() && refresh(), intervalMs);
  }
  activePollers.add(refresh);
  signal?.addEventListener("abort", () => {
    clearTimeout(timer);
    activePollers.delete(refresh);
  });
  refresh();
  return refresh;
}

/** Reloads every active poller, for example after a mutation. */
export function refreshAll() {
  for (const refresh of activePollers) refresh();
}

/** Pauses or resumes polling, and returns whether it is now paused. */
export function togglePause() {
  isPaused = !isPaused;
  if (!isPaused) refreshAll();
  return isPaused;
}

function isPollingEnabled() {
  return !isPaused && !document.hidden;
}

document.addEventListener("visibilitychange", () => isPollingEnabled() && refreshAll());
