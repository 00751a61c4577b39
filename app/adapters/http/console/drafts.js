// What has been typed and not yet sent. It is the caller's and the tab's, and outlives a reload and a new login.

import { session, storageKey } from "./session.js";

export class Draft {
  #key;
  #base;
  #values;

  /** `base` is what the form edits. Once that has changed, an older draft no longer applies. */
  constructor(name, base = null) {
    this.#key = storageKey(JSON.stringify([session.caller.source, session.caller.name, name]));
    this.#base = JSON.stringify(base);
    const stored = JSON.parse(sessionStorage.getItem(this.#key));
    this.#values = stored?.base === this.#base ? stored.values : {};
  }

  get isEmpty() {
    return !Object.keys(this.#values).length;
  }

  get(name) {
    return this.#values[name];
  }

  set(values) {
    Object.assign(this.#values, values);
    try {
      sessionStorage.setItem(this.#key, JSON.stringify({ base: this.#base, values: this.#values }));
    } catch {
      // The storage is full. No draft is better than one that lacks the latest edits.
      sessionStorage.removeItem(this.#key);
    }
  }

  clear() {
    this.#values = {};
    sessionStorage.removeItem(this.#key);
  }

  keep(form) {
    this.set(Object.fromEntries(controls(form).map((control) => [keyOf(control), control[stateOf(control)]])));
  }

  restore(form) {
    for (const control of controls(form)) {
      const value = this.get(keyOf(control));
      const isGone = control.options && ![...control.options].some((option) => option.value === value);
      if (value !== undefined && !isGone) control[stateOf(control)] = value;
    }
  }
}

const controls = (form) => [...form.elements].filter((control) => control.name && control.type !== "password");
const keyOf = ({ name, type, value }) => (type === "checkbox" ? `${name}=${value}` : `${name}=`);
const stateOf = ({ type }) => (type === "checkbox" ? "checked" : "value");
