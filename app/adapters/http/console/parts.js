// What several views are made of.

import { ApiError } from "./api.js";
import { fill, h } from "./dom.js";
import { keep, restore } from "./drafts.js";
import { t } from "./language.js";

export const title = (text) => h("h1", { tabindex: -1 }, text);
export const pill = (status) => h("span", { class: `pill ${status}` }, t(`status.${status}`));
export const hint = (...text) => h("p", { class: "hint" }, text);

/** A state of affairs, and what to do next. `tone` is `empty`, `info`, `warning` or `problem`. */
export function notice(tone, heading, ...more) {
  const lines = more.map((each) => (each && typeof each === "string" ? h("p", {}, each) : each));
  return h("div", { class: `notice ${tone}`, role: tone === "problem" && "alert" }, h("strong", {}, heading), lines);
}

export function problem(error, ...more) {
  if (!(error instanceof ApiError)) reportError(error);
  const { status = 500 } = error;
  const kind = [0, 401, 403, 404, 429].includes(status) ? status : status < 500 ? 400 : 500;
  return notice("problem", t(`problem.${kind}`), error.message, ...more);
}

export function field(label, control, help) {
  return h("label", { class: "field" }, h("span", {}, label), control, help && h("small", {}, help));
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
      fill(outlet, problem(error));
      outlet.scrollIntoView({ block: "nearest" });
    } finally {
      source.ariaBusy = busy = false;
    }
  };
}

/**
 * `submit` gets the form's data, and the button that was pressed. Ctrl+Enter submits from a text area too, with no
 * button. `kept` is the form's draft, if it has one.
 */
export function form({ kept = new Map(), ...attributes }, submit, fields, ...buttons) {
  const outlet = h("div", { class: "outlet" });
  const onsubmit = guarded(outlet, async (event) => {
    await submit(new FormData(element), event.submitter);
    kept.clear();
  });
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && element.requestSubmit();
  const actions = h("div", { class: "actions" }, buttons);
  const element = h("form", { onsubmit, onkeydown, ...attributes }, fields, outlet, actions);
  for (const change of ["input", "change"]) element.addEventListener(change, () => keep(element, kept));
  restore(element, kept);
  return element;
}

export const primary = (text, attributes = {}) => h("button", { class: "primary", ...attributes }, text);
export const button = (text, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, text);
export const buttonLink = (text, href, kind = "") => h("a", { class: `button ${kind}`, href }, text);
