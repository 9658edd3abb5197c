// A page region that polls for its data, and shows its loading and error states.

/** @import { Child } from "../lib/dom.js" */
import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { patchChildren } from "../lib/patch.js";
import { startPolling } from "../lib/poll.js";
import { renderError } from "./parts.js";

/**
 * Shows `content` once `onData` has filled it. While the broker is unreachable, it is marked as stale. If the
 * broker rejects the request, it is hidden, as are the page's actions.
 * @template T
 * @param {HTMLElement} content
 * @param {{ signal: AbortSignal, load: () => Promise<T>, onData: (data: T) => void, intervalMs?: number }} job
 */
export function createLiveRegion(content, job) {
  const status = h("div", "status", h("p", "loading", "Loading…"));
  const node = h("div", "stack", status, content);
  let hasLoaded = false;
  content.hidden = true;
  const refresh = startPolling({
    ...job,
    onData(data) {
      job.onData(data);
      status.replaceChildren();
      hasLoaded = true;
      content.hidden = false;
      node.classList.remove("unavailable");
    },
    onError(error) {
      if (error instanceof ApiError && error.status < 500) {
        content.hidden = true;
        node.classList.add("unavailable");
      }
      const isGone = hasLoaded && error instanceof ApiError && error.status === 404;
      patchChildren(
        status,
        isGone
          ? renderError(`This was deleted or closed after you opened it: ${error.message}`)
          : renderError(error, !content.hidden && " What you see may be out of date."),
      );
    },
  });
  return { node, refresh };
}

/**
 * Like `createLiveRegion`, for content that is rendered completely on each update.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(data: T) => Child} render
 */
export function createLiveView(signal, load, render) {
  const content = h("div", "stack");
  return createLiveRegion(content, { signal, load, onData: (data) => patchChildren(content, render(data)) });
}
