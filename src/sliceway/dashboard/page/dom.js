// Builds elements and keeps them up to date. Every string becomes a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";
// Control characters but for tab and newline, and those that reorder text.
const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

export const byId = (id) => document.getElementById(id);

/** An element. Children may be nested in arrays; those that are null, false or empty are left out. */
export const html = (name, attributes, ...children) => fill(document.createElement(name), attributes, children);
export const svg = (name, attributes, ...children) => fill(document.createElementNS(SVG, name), attributes, children);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) setAttribute(element, name, value);
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(visible(String(child)))));
}

function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
  });
}

function setAttribute(element, name, value) {
  // The content security policy forbids the style attribute, but not the object behind it.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Makes `parent` hold `children`, changing only what differs, so that focus, selection and scrolling last. */
export function show(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.getAttribute("href");
  mend(parent, nodes(children));
  if (focused && document.activeElement.getAttribute("href") !== focused) {
    parent.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }
}

function mend(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element) mendElement(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  for (const extra of present.slice(wanted.length)) extra.remove();
}

function mendElement(old, wanted) {
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  mend(old, [...wanted.childNodes]);
}

export function table(label, headings, rows) {
  const head = html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)));
  // On a narrow screen a row is a card, and each cell shows its own heading.
  for (const row of rows) [...row.children].forEach((cell, index) => (cell.dataset.heading = headings[index]));
  return html("table", { "aria-label": label }, html("thead", {}, head), html("tbody", {}, rows));
}
