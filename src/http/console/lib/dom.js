// Builds elements. Strings only ever become text nodes or attribute values, never markup.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {string | Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/** How long a download may take to start. */
const OBJECT_URL_LIFETIME_MS = 60_000;

/**
 * An HTML element. A string instead of the attributes is its class; a function is an event handler.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

/**
 * An SVG element.
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes the browser download `blob`.
 * @param {string} fileName
 * @param {Blob} blob
 */
export function saveFile(fileName, blob) {
  const url = URL.createObjectURL(blob);
  h("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), OBJECT_URL_LIFETIME_MS);
}

/** @param {Child[]} children */
export function toNodes(children) {
  return children
    .flat()
    .flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(
    typeof attributes === "string" ? { class: attributes } : attributes,
  )) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== false && value !== undefined)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of toNodes(children)) element.append(node);
  return element;
}
