// Shows a model's Markdown, as the server renders it.

import { post } from "./api.js";
import { h, sleep } from "./dom.js";

const BLOCKS_AT_ONCE = 40;

// The one place where a string becomes HTML. The server has escaped all that the model wrote.
const policy = globalThis.trustedTypes?.createPolicy("markdown", { createHTML: (html) => html });

/** Returns an element that fills in once the server has rendered the text. Text that is too long is shown plain. */
export function markdown(text) {
  const element = h("div", { class: "markdown" });

  async function show({ html }) {
    const { content } = Object.assign(h("template"), { innerHTML: policy?.createHTML(html) ?? html });
    // These elements scroll sideways, which works by keyboard only if they can take the focus.
    for (const wide of content.querySelectorAll("pre, table")) wide.tabIndex = 0;
    // A few at a time, as laying out a long answer in one go would freeze the page.
    for (const blocks = [...content.children]; blocks.length; await sleep(20))
      element.append(...blocks.splice(0, BLOCKS_AT_ONCE));
  }

  post("api/markdown", { text }).then(show, () => Object.assign(element, { className: "text", textContent: text }));
  return element;
}
