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

/** Keeps a list of elements in step with items that have an `id`. One that stays keeps its focus and its text. */
export function keyedList(container, elementOf) {
  const shown = new Map();
  return (items) => {
    const ids = new Set(items.map((item) => item.id));
    for (const [id, element] of shown) {
      if (ids.has(id)) continue;
      const hadFocus = element.contains(document.activeElement);
      shown.delete(id);
      element.remove();
      if (hadFocus) container.closest("[tabindex]")?.focus({ preventScroll: true });
    }
    for (const item of items) if (!shown.has(item.id)) shown.set(item.id, container.appendChild(elementOf(item)));
  };
}

/** Fills an element only when `key` has changed, so that what a reader has selected or focused stays. */
export function fillOnChange(element, key, children) {
  const text = JSON.stringify(key);
  if (drawn.get(element) !== text) fill(element, children());
  drawn.set(element, text);
}

const drawn = new WeakMap();

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Calls `action` at that interval until the signal is aborted. */
export function every(milliseconds, signal, action) {
  const timer = setInterval(() => (signal.aborted ? clearInterval(timer) : action()), milliseconds);
}
