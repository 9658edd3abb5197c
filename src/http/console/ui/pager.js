// The footer of a paginated table.

import { h } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { renderButton } from "./parts.js";

export const PAGE_SIZE = 50;

/**
 * @param {number} page Starts at 1.
 * @param {number} rowCount The rows on all pages.
 * @param {(page: number) => void} showPage
 */
export function renderPager(page, rowCount, showPage) {
  const firstRow = (page - 1) * PAGE_SIZE + 1;
  const lastRow = Math.min(page * PAGE_SIZE, rowCount);
  return h(
    "footer",
    {},
    h("span", "muted", `${formatCount(firstRow)}–${formatCount(lastRow)} of ${formatCount(rowCount)}`),
    rowCount > PAGE_SIZE && [
      renderButton("Previous", () => showPage(page - 1), { disabled: page === 1 }),
      renderButton("Next", () => showPage(page + 1), { disabled: lastRow === rowCount }),
    ],
  );
}
