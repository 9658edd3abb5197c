// Splits long text into blocks that are laid out separately. In Chromium, the time to lay out one block is
// quadratic in the number of its changes of script, such as between Japanese and ASCII.

import { h } from "../lib/dom.js";

const BLOCK_LENGTH = 1000;
const LINE = new RegExp(`[^\\n]{1,${BLOCK_LENGTH}}\\n?|\\n`, "gu");

/**
 * A block ends at a line break, unless its last line is too long.
 * @param {{ text: string, kind?: string }[]} tokens `kind` is a CSS class.
 */
export function renderLongText(tokens) {
  /** @type {(Node | string)[][]} */
  const blocks = [[]];
  let length = 0;
  for (const { text, kind } of tokens) {
    for (const line of text.match(LINE) ?? []) {
      blocks[blocks.length - 1].push(kind ? h("span", kind, line) : line);
      length += line.length;
      if (length >= (line.endsWith("\n") ? BLOCK_LENGTH : 3 * BLOCK_LENGTH)) {
        blocks.push([]);
        length = 0;
      }
    }
  }
  return blocks.length === 1 ? blocks[0] : blocks.map((block) => h("span", "text-block", block));
}
