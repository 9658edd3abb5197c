// A field for the pattern of a permission or a policy, with the names that the broker finds it to match.

/** @import { Paged } from "../types.js" */
import { apiPath, getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatPlural, getErrorMessage } from "../lib/format.js";
import { patchChildren } from "../lib/patch.js";
import { startPolling } from "../lib/poll.js";
import { renderField, renderInput } from "./form.js";
import { renderName } from "./parts.js";

const MAX_LISTED_NAMES = 8;
const POLL_INTERVAL_MS = 5000;

/** @typedef {"queue" | "exchange"} Kind */
/** @typedef {{ kind: Kind, page: Paged<{ name: string }> }} Matches */

/**
 * @param {object} options
 * @param {string} options.label
 * @param {string} options.hint
 * @param {string} options.pattern
 * @param {HTMLSelectElement} options.vhost
 * @param {(pattern: string) => Kind[]} options.listKinds Returns the kinds of objects that the pattern applies to.
 */
export function createPatternField({ label, hint, pattern, vhost, listKinds }) {
  const input = renderInput({ value: pattern });
  const preview = h("div", { class: "preview", role: "status", "aria-label": "Matching names" });
  const node = renderField(label, input, hint);
  node.append(preview);

  /** Updates the preview after each change of the form, until `signal` aborts. */
  function startPreview(/** @type {AbortSignal} */ signal) {
    const refresh = startPolling({
      signal,
      intervalMs: POLL_INTERVAL_MS,
      load: async () =>
        Promise.all(listKinds(input.value).map((kind) => loadMatches(kind, vhost.value, input.value))),
      onData: (matches) => patchChildren(preview, renderMatches(matches), renderAnchorHint(input.value)),
      onError: (error) => patchChildren(preview, h("p", "result bad", renderName(getErrorMessage(error)))),
    });
    input.form?.addEventListener("input", ({ target }) => {
      if (target === input || target instanceof HTMLSelectElement) refresh();
    });
  }
  return { node, input, startPreview };
}

/**
 * @param {Kind} kind
 * @param {string} vhost
 * @param {string} pattern
 * @returns {Promise<Matches>}
 */
async function loadMatches(kind, vhost, pattern) {
  const query = { pattern, columns: "name", sort: "name", page: "1", page_size: String(MAX_LISTED_NAMES) };
  return { kind, page: await getJson(apiPath`${`${kind}s`}/${vhost}`, query) };
}

/** @param {Matches[]} matches */
function renderMatches(matches) {
  const lines = matches
    .filter(({ page }) => page.filtered_count > 0)
    .map(({ kind, page: { items, filtered_count, total_count } }) => {
      if (filtered_count === total_count && total_count > 1)
        return h("p", {}, `Matches all ${formatPlural(total_count, kind)}.`);
      const names = items.flatMap(({ name }, index) => [
        index > 0 && ", ",
        h("code", {}, renderName(name || "amq.default")),
      ]);
      const rest = filtered_count > items.length && ` and ${formatCount(filtered_count - items.length)} more`;
      return h("p", {}, `Matches ${formatPlural(filtered_count, kind)}: `, names, rest);
    });
  return lines.length > 0 ? lines : h("p", {}, "Matches no existing name.");
}

/** @param {string} pattern */
function renderAnchorHint(pattern) {
  return (
    /^[\w.:-]+$/.test(pattern) &&
    h(
      "p",
      "result warn",
      "It also matches inside longer names. For this name only, use ",
      h("code", {}, `^${pattern.replaceAll(".", "\\.")}$`),
    )
  );
}
