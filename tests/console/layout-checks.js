// Functions for `page.evaluate` that return descriptions of layout defects. Each must be self-contained.

/** Finds content that is wider than its container, text that overlaps other text, and tile values that wrap. */
export function findLayoutDefects() {
  const root = document.querySelector("dialog") ?? document.body;
  const { clientWidth, scrollWidth } = document.documentElement;
  const defects = scrollWidth > clientWidth ? [`the page is ${scrollWidth} px wide`] : [];
  const boxes = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const parent = node.parentElement;
    const text = node.data.trim().slice(0, 30);
    if (!text || !parent.checkVisibility({ opacityProperty: true }) || parent.closest(".skip, option"))
      continue;
    const range = new Range();
    range.selectNode(node);
    const lines = [...range.getClientRects()];
    if (parent.matches(".tile .value") && lines.length > 1) defects.push(`“${text}” wraps`);
    for (const line of lines) {
      // Glyphs occupy only the middle of a line's box.
      const inset = line.height / 5;
      const box = {
        node,
        text,
        left: line.left,
        right: line.right,
        top: line.top + inset,
        bottom: line.bottom - inset,
      };
      for (let ancestor = parent; ancestor; ancestor = ancestor.parentElement) {
        const { overflowX, textOverflow } = getComputedStyle(ancestor);
        const bounds = ancestor.getBoundingClientRect();
        const isTruncating = overflowX === "auto" || textOverflow === "ellipsis";
        if (isTruncating && ancestor !== root) {
          box.right = Math.min(box.right, bounds.right);
          box.bottom = Math.min(box.bottom, bounds.bottom);
        } else if (ancestor.matches("dialog, .card, .tile, .button, .notice")) {
          if (box.left < box.right && box.right > bounds.right + 1) defects.push(`“${text}” overflows`);
        }
      }
      // A dialog's content scrolls behind its buttons.
      if (!parent.closest("dialog form > .actions")) boxes.push(box);
    }
  }
  for (const [index, first] of boxes.entries()) {
    for (const second of boxes.slice(index + 1)) {
      const width = Math.min(first.right, second.right) - Math.max(first.left, second.left);
      const height = Math.min(first.bottom, second.bottom) - Math.max(first.top, second.top);
      // Text with an ellipsis has two boxes.
      if (first.node !== second.node && width > 1 && height > 1)
        defects.push(`“${first.text}” overlaps “${second.text}”`);
    }
  }
  return [...new Set(defects)];
}

/** Finds text whose contrast ratio is below 4.5, as WCAG 2 defines it. Disabled controls are exempt. */
export function findContrastDefects() {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const computeLuminance = (layers) => {
    for (const color of layers) {
      context.fillStyle = color;
      context.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...context.getImageData(0, 0, 1, 1).data]
      .map((byte) => byte / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const defects = new Set();
  for (const element of document.body.querySelectorAll("*")) {
    const hasText = [...element.childNodes].some((node) => node instanceof Text && node.data.trim());
    const isVisible = element.checkVisibility({ opacityProperty: true });
    if (!hasText || !isVisible || element.closest("[aria-disabled], :disabled")) continue;
    const backgrounds = [];
    for (let ancestor = element; ancestor; ancestor = ancestor.parentElement)
      backgrounds.unshift(getComputedStyle(ancestor).backgroundColor);
    const luminances = [backgrounds, [...backgrounds, getComputedStyle(element).color]].map(computeLuminance);
    const ratio = (Math.max(...luminances) + 0.05) / (Math.min(...luminances) + 0.05);
    if (ratio < 4.5) defects.add(`${element.localName} “${element.className}” has ${ratio.toFixed(2)}:1`);
  }
  return [...defects];
}
