// The message browser. It follows the queue, except while that would move rows that the user is working
// with, or repeat a search. The URL stores its filter and its position.

/** @import { MessageSelector } from "./message-actions.js" */
/** @import { PageContext, PeekPage, Queue } from "../types.js" */
import { findRedrivableDeath } from "../lib/death.js";
import { h, toNodes } from "../lib/dom.js";
import { formatCount, formatPlural } from "../lib/format.js";
import { patchChildren } from "../lib/patch.js";
import { PEEK_PAGE_SIZE, isSearch, loadPage, parseFilter } from "../lib/peek.js";
import { applyQueryChanges } from "../lib/route.js";
import { renderChoice } from "./form.js";
import { deleteMessages, redriveMessages } from "./message-actions.js";
import { MessageList } from "./message-list.js";
import { renderOffsetControls, renderSearchForm, renderStateFilter } from "./message-search.js";
import { renderButton, renderCard, renderEmptyState, renderError } from "./parts.js";

export class MessageBrowser {
  #query;
  #signal;
  #queue;
  /** @type {PeekPage | undefined} */
  #page;
  /** @type {string | undefined} The queue's version when `#page` was requested. */
  #loadedVersion;
  /** @type {{ scannedCount: number, isStopped: boolean } | undefined} The latest request, while it is pending. */
  #pendingLoad;
  /** @type {unknown} */
  #error;
  /** Stays true once it is set, so that every page has the same buttons. */
  #hasDeadLetters = false;

  #list = new MessageList(() => this.#render());
  #actions = h("div", "actions");
  #status = h("div", "status");
  #footer = h("footer");

  /**
   * @param {PageContext} context
   * @param {Queue} queue
   */
  constructor({ query, signal }, queue) {
    this.#query = query;
    this.#signal = signal;
    this.#queue = queue;
    const applyFilter = (/** @type {Record<string, string>} */ changes) => {
      applyQueryChanges(this.#query, changes);
      // Its cursor and its actions do not apply to the new filter.
      this.#page = undefined;
      this.#navigate([]);
    };
    const showOffset = (/** @type {string} */ offset) => this.#navigate(offset ? [offset] : []);
    const showNewest = () =>
      showOffset(String(Math.max(0, (this.#queue.stream?.next_offset ?? 0) - PEEK_PAGE_SIZE)));
    const toolbar = queue.stream
      ? renderOffsetControls(showOffset, showNewest)
      : h("div", "selection", renderChoice("Select page", this.#list.pageCheckbox), this.#actions);
    this.node = renderCard(
      "Messages",
      toNodes([renderSearchForm(query, applyFilter), toolbar, this.#status, this.#list.node, this.#footer]),
      !queue.stream && renderStateFilter(query, applyFilter),
      renderButton("Reload", () => this.reload()),
    );
  }

  /**
   * Call this after each poll of the queue.
   * @param {Queue} queue
   */
  update(queue) {
    this.#queue = queue;
    const canFollow = !this.#list.isInUse && !isSearch(this.#filter);
    const isDue = this.#loadedVersion === undefined || (canFollow && this.#isOutdated);
    if (isDue && !this.#pendingLoad) this.reload();
    else this.#render();
  }

  /** Loads the current page again, or the nearest previous one that still has messages. */
  async reload() {
    let isLoaded = await this.#load();
    while (isLoaded && this.#isPastEnd) {
      this.#setCursors(this.#cursors.slice(0, -1));
      isLoaded = await this.#load();
    }
  }

  get #filter() {
    return parseFilter(this.#query);
  }

  /** The start cursor of each page from the second to the current one. */
  get #cursors() {
    return this.#query.get("from")?.split("_") ?? [];
  }

  get #isOutdated() {
    return this.#loadedVersion !== getContentVersion(this.#queue);
  }

  get #isPastEnd() {
    const isEmpty = this.#page?.messages.length === 0 && this.#page.next === null;
    return isEmpty && this.#cursors.length > 0 && !this.#queue.stream;
  }

  /** @param {string[]} cursors */
  #setCursors(cursors) {
    applyQueryChanges(this.#query, { from: cursors.join("_") });
  }

  /** @param {string[]} cursors */
  async #navigate(cursors) {
    this.#setCursors(cursors);
    if (!(await this.#load())) return;
    this.#list.node.scrollTop = 0;
    if (this.node.getBoundingClientRect().top < 0) this.node.scrollIntoView();
  }

  /** Returns false if the request failed or was superseded. */
  async #load() {
    const load = { scannedCount: 0, isStopped: false };
    const isCurrent = () => this.#pendingLoad === load && !this.#signal.aborted;
    const shouldContinue = (/** @type {number} */ scannedCount) => {
      load.scannedCount = scannedCount;
      this.#render();
      return isCurrent() && !load.isStopped;
    };
    const version = getContentVersion(this.#queue);
    this.#pendingLoad = load;
    this.#render();
    const [result] = await Promise.allSettled([
      loadPage(this.#queue, this.#filter, this.#cursors.at(-1), shouldContinue),
    ]);
    if (!isCurrent()) return false;
    const isLoaded = result.status === "fulfilled";
    this.#pendingLoad = undefined;
    this.#page = isLoaded ? result.value : undefined;
    this.#error = isLoaded ? undefined : result.reason;
    // After an error, the next update retries.
    this.#loadedVersion = isLoaded ? version : undefined;
    this.#render();
    return isLoaded;
  }

  #render() {
    const messages = this.#page?.messages ?? [];
    this.#hasDeadLetters ||=
      this.#queue.findings.some((finding) => finding.kind === "dead_letters") ||
      messages.some((message) => findRedrivableDeath(message, this.#queue.name));
    this.#list.showMessages(this.#queue, messages);
    patchChildren(this.#actions, this.#renderActions());
    patchChildren(this.#status, this.#renderStatus());
    const next = this.#page?.next ?? null;
    const previous = this.#findPreviousCursors();
    // The URL already has the cursor of a page that is loading, so `next` may be in it.
    const showNext = () => next && this.#navigate([...new Set([...this.#cursors, next])]);
    patchChildren(
      this.#footer,
      h("span", "muted", "Browsing does not consume or reorder messages."),
      (next !== null || previous !== undefined) && [
        renderButton("Previous", () => previous && this.#navigate(previous), { disabled: !previous }),
        renderButton("Next", showNext, { disabled: next === null }),
      ],
    );
  }

  #findPreviousCursors() {
    const cursors = this.#cursors;
    const { stream } = this.#queue;
    if (cursors.length === 0) return undefined;
    if (!stream || isSearch(this.#filter)) return cursors.slice(0, -1);
    const offset = Math.min(Number(cursors.at(-1)), stream.next_offset);
    return offset > stream.first_offset ? [String(Math.max(0, offset - PEEK_PAGE_SIZE))] : undefined;
  }

  #renderStatus() {
    const filter = this.#filter;
    const load = this.#pendingLoad;
    if (load && isSearch(filter)) {
      const stop = () => (load.isStopped = true);
      const progress = `Searching: read ${formatPlural(load.scannedCount, "message")}…`;
      return [h("p", "list-note", progress, renderButton("Stop", stop))];
    }
    if (this.#error) return [renderError(this.#error)];
    if (!this.#page) return [h("p", "loading", "Loading…")];

    const { messages, scanned, next } = this.#page;
    const notes = [];
    if (isSearch(filter)) {
      notes.push(`Found ${formatCount(messages.length)} among ${formatPlural(scanned, "message")}.`);
      if (next !== null) notes.push("Next continues the search.");
    }
    if (!load && this.#isOutdated) notes.push("The queue has changed. Reload to update this list.");
    const noun = [
      this.#cursors.length > 0 && "more",
      isSearch(filter) && "matching",
      filter.state,
      "messages",
    ];
    return [
      notes.length > 0 && h("p", "list-note", notes.join(" ")),
      messages.length === 0 && next === null && renderEmptyState(`No ${noun.filter(Boolean).join(" ")}.`),
    ];
  }

  /** Without a selection, the actions of a search apply to all its matches. */
  #renderActions() {
    const queue = this.#queue;
    const handles = this.#list.selectedHandles;
    const filter = this.#filter;
    const isForMatches = handles.length === 0 && isSearch(filter);
    /** @type {MessageSelector} */
    const selector = isForMatches ? { filter } : { handles };
    const scope = isForMatches ? "all matching" : "selected";
    const disabled = isForMatches ? !this.#page?.messages.length : handles.length === 0;
    const onDone = () => {
      this.#list.clearSelection();
      this.reload();
    };
    const deselectButton = renderButton("Deselect", () => this.#list.clearSelection());
    const redriveButtons = [
      Object.keys(filter).length === 0 &&
        renderButton("Redrive all", () => redriveMessages(queue, undefined, onDone)),
      renderButton(`Redrive ${scope}`, () => redriveMessages(queue, selector, onDone), { disabled }),
    ];
    return [
      h(
        "div",
        `selection-count actions ${handles.length === 0 ? "invisible" : ""}`,
        `${formatCount(handles.length)} selected`,
        deselectButton,
      ),
      this.#hasDeadLetters && queue.access.redrive && h("div", "actions", redriveButtons),
      renderButton(`Delete ${scope}`, () => deleteMessages(queue, selector, onDone), {
        kind: "danger",
        disabled,
      }),
    ];
  }
}

/**
 * Returns a value that changes when a message enters or leaves `queue`, or changes its state.
 * @param {Queue} queue
 */
function getContentVersion(queue) {
  const { publish, deliver_get } = queue.message_stats;
  const { messages_ready, messages_unacknowledged, messages_delayed, messages_held } = queue;
  return [
    messages_ready,
    messages_unacknowledged,
    messages_delayed,
    messages_held,
    publish,
    deliver_get,
  ].join();
}
