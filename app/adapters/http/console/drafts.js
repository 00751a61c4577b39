// What has been typed and not yet sent. It outlives a look at another view, a change of language, and a new login.

import { session } from "./session.js";

const KEPT = 20;
const drafts = new Map();

const keyOf = (name) => JSON.stringify([session.caller.source, session.caller.name, name]);
const keyIn = ({ name, type, value }) => (type === "checkbox" ? `${name}=${value}` : name);
const stateOf = ({ type }) => (type === "checkbox" ? "checked" : "value");
const controls = (form) => [...form.elements].filter((control) => control.name);

/** A `Map` of the signed-in caller's. */
export function draft(name) {
  if (!drafts.has(keyOf(name))) drafts.set(keyOf(name), new Map());
  if (drafts.size > KEPT) drafts.delete(drafts.keys().next().value);
  return drafts.get(keyOf(name));
}

export function keep(form, kept) {
  for (const control of controls(form)) kept.set(keyIn(control), control[stateOf(control)]);
}

export function restore(form, kept) {
  for (const control of controls(form)) if (kept.has(keyIn(control))) control[stateOf(control)] = kept.get(keyIn(control));
}
