// Forms: their fields, their checks, and sending them once.

import { fill, h } from "./dom.js";
import { number, t } from "./language.js";
import { problem } from "./problems.js";

const rules = new WeakMap();
const messages = new WeakMap();
let messageCount = 0;

export function field(label, control, help) {
  return h("div", { class: "field" }, h("label", {}, h("span", {}, label), control), help && h("small", {}, help));
}

export function check(label, attributes, help) {
  const text = h("span", {}, label, help && h("small", {}, help));
  return h("label", { class: "check" }, h("input", { type: "checkbox", ...attributes }), text);
}

/** `options` are `[value, label]` pairs. */
export function select(attributes, options, chosen) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", attributes, options.map(option));
}

/** Gives a control a check of its own. `faultOf` takes its value, and gives a message where that is wrong. */
export function withRule(control, faultOf) {
  rules.set(control, faultOf);
  return control;
}

/** Shows a control's error beside it, in the page's language. Returns whether the control is valid. */
export function validate(control) {
  const fault = (control.willValidate || rules.has(control)) && !control.closest("[hidden]") && faultIn(control);
  messages.get(control)?.remove();
  control.ariaInvalid = fault ? "true" : null;
  control.removeAttribute("aria-describedby");
  if (!fault) return true;
  const message = h("small", { class: "fault", role: "alert", id: `fault-${++messageCount}` }, fault);
  messages.set(control, message);
  control.setAttribute("aria-describedby", message.id);
  (control.closest("label") ?? control).after(message);
  return false;
}

function faultIn(control) {
  const { validity, value, min, max, step } = control;
  if (control.type === "number" && !validity.valid) {
    return t(step === "any" ? "fault.number" : "fault.wholeNumber", { min: number(+min), max: number(+max) });
  }
  return control.required && !value.trim() ? t("fault.required") : rules.get(control)?.(value);
}

/** Checks a whole form, and leads to its first fault, which may be folded away. */
function isValid(form) {
  const faulty = [...form.elements].filter((control) => !validate(control));
  for (const control of faulty) control.closest("details")?.setAttribute("open", "");
  faulty[0]?.focus();
  return !faulty.length;
}

/** Wraps an action, so that it is not begun twice at once, and its failure shows in `outlet`. */
export function guarded(outlet, action) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    const source = event.currentTarget;
    source.ariaBusy = busy = true;
    fill(outlet);
    try {
      await action(event);
    } catch (error) {
      if (error.name === "AbortError") return;
      fill(outlet, problem(error));
      outlet.scrollIntoView({ block: "nearest" });
    } finally {
      source.ariaBusy = busy = false;
    }
  };
}

// The second click of a double click may land on a button that the first has just put there.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

/**
 * `submit` gets the form's data, and the button that was pressed. `draft` keeps what is typed until that has succeeded.
 * With `keepsDraft`, clearing it is left to `submit`.
 *
 * Ctrl+Enter submits, and so does Enter in a text area marked `data-enter-sends`. With `buttonsOnly` no key does.
 */
export function form({ draft, keepsDraft, buttonsOnly, ...attributes }, submit, fields, ...buttons) {
  const outlet = h("div", { class: "outlet" });
  const onsubmit = guarded(outlet, async ({ submitter }) => {
    if (!submitter?.formNoValidate && !isValid(element)) return;
    // What was typed meanwhile would be neither sent nor kept.
    const typed = element.querySelectorAll("input, textarea");
    for (const control of typed) control.readOnly = true;
    try {
      await submit(new FormData(element), submitter);
    } finally {
      for (const control of typed) control.readOnly = false;
    }
    if (!keepsDraft) draft?.clear();
  });

  function onkeydown(event) {
    if (event.key !== "Enter") return;
    const { target } = event;
    // An input method uses Enter to confirm its text. Safari reveals that only through the key code.
    const isComposing = event.isComposing || event.keyCode === 229;
    if (isComposing || buttonsOnly) return void (target.matches("input, select") && event.preventDefault());
    const sendsAlone = "enterSends" in target.dataset && !event.shiftKey && matchMedia("(pointer: fine)").matches;
    if (!(event.ctrlKey || event.metaKey || sendsAlone)) return;
    event.preventDefault();
    element.requestSubmit();
  }

  const actions = h("div", { class: "actions" }, buttons);
  const element = h("form", { onsubmit, onkeydown, novalidate: true, ...attributes }, fields, outlet, actions);
  element.addEventListener("input", () => {
    draft?.keep(element);
    element.querySelectorAll("[aria-invalid]").forEach(validate);
  });
  draft?.restore(element);
  return element;
}
