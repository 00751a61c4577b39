// Builds elements. A string becomes a text node, so no text from outside is ever parsed as HTML.

export function h(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces an element's children. Here and in `h`, lists are flattened and empty values left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

function filled(element, { vars = {}, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  // The Content-Security-Policy allows no style attribute, and does allow this.
  for (const [name, value] of Object.entries(vars)) element.style.setProperty(`--${name}`, value);
  return fill(element, children);
}
