// The fields that say how a run is to go. A first question, a follow-up and a retry share them.

import { parseJson } from "./api.js";
import { h } from "./dom.js";
import { check, field, select, withRule } from "./forms.js";
import { listOf, t } from "./language.js";
import { notice } from "./parts.js";

export const LIMITS = ["max_calls", "max_tokens", "max_cost", "max_seconds"];
export const PLANNERS = ["leader", "supervisor"];

const RANGES = { max_cost: { min: 0.000001, step: "any" }, max_seconds: { min: 0.1, step: "any" } };
const OPTIONS = {
  leader: ["max_rounds"],
  supervisor: ["supervisor", "max_rounds"],
  debate: ["rounds", "judge"],
  consensus: ["judge"],
  broadcast: ["rounds"],
  sequential: ["order"],
  relay: ["rounds", "order"],
};

export const namesIn = (text) =>
  text
    .split(/[,，、;；]/)
    .map((name) => name.trim())
    .filter(Boolean);

function numberInput(name, attributes) {
  return h("input", { name, type: "number", min: 1, max: 1e9, ...RANGES[name], ...attributes });
}

export function budgetFields(budget = {}) {
  const input = (name) => numberInput(name, { value: budget[name], placeholder: t("budget.none") });
  return h(
    "div",
    { class: "row" },
    LIMITS.map((name) => field(t(`budget.${name}`), input(name))),
  );
}

/** Holds the budget fields in `element` to a named team's own budget, which a run can only lower. */
export function capBudget(element, ceiling = {}) {
  for (const name of LIMITS) {
    const [input, most] = [element.querySelector(`[name="${name}"]`), ceiling[name]];
    input.placeholder = most == null ? t("budget.none") : t("budget.teams", { most });
    withRule(input, (value) => most != null && +value > most && t("fault.aboveTeam", { most }));
  }
  return element;
}

export function budgetIn(data) {
  return Object.fromEntries(LIMITS.filter((name) => data.get(name)).map((name) => [name, +data.get(name)]));
}

export const approvalCheck = (checked) => check(t("ask.approve"), { name: "approve_plans", checked });
export const questionsCheck = (checked) => check(t("ask.askUser"), { name: "ask_user", checked });

export function schemaField(schema) {
  const area = h(
    "textarea",
    { name: "output_schema", class: "code", rows: 3, spellcheck: "false" },
    schema && JSON.stringify(schema, null, 2),
  );
  const faultOf = (text) =>
    text.trim() && Object.getPrototypeOf(jsonIn(text) ?? 0) !== Object.prototype && t("fault.schema");
  return field(t("ask.schema"), withRule(area, faultOf), t("ask.schemaHelp"));
}

/** Parses JSON, and returns `undefined` if the text is not JSON. */
export function jsonIn(text) {
  try {
    return parseJson(text);
  } catch {
    return undefined;
  }
}

/** Reads the two checks, the budget and the schema, as fields of a request. */
export function conductIn(data) {
  return {
    approve_plans: data.has("approve_plans"),
    ask_user: data.has("ask_user"),
    budget: budgetIn(data),
    output_schema: jsonIn(data.get("output_schema")),
  };
}

/** `unchanged` names the choice that sends no model. */
export function modelSelect(models, unchanged, chosen = "") {
  const option = ({ name, lacks_key: lacksKey }) => [name, lacksKey ? t("model.noKey", { name }) : name];
  return select({ name: "model" }, [["", unchanged], ...models.map(option)], chosen);
}

/** Warns of models in `used` that have no key. An empty name stands for the default model. */
export function keyWarning(models, used) {
  const isUsed = ({ name, is_default: isDefault }) => used.includes(name) || (isDefault && used.some((each) => !each));
  const keyless = models.filter((model) => model.lacks_key && isUsed(model)).map(({ name }) => name);
  return (
    keyless.length > 0 && notice("warning", t("model.lackKeys", { names: listOf(keyless) }), t("model.lackKeysNext"))
  );
}

/** The options of every strategy, of which only the chosen one's show. An empty one keeps its default. */
export class StrategyOptions {
  #agents = [];
  #fields;

  constructor(everyone) {
    const stranger = (names) => names.find((name) => !this.#agents.includes(name.toLowerCase()));
    const faultOf = (text) => (stranger(namesIn(text)) ? t("fault.stranger", { name: stranger(namesIn(text)) }) : "");
    const choices = [["", t("option.default")], ...everyone.map((name) => [name, name])];
    const placeholder = t("option.default");
    const controls = [
      withRule(select({ name: "supervisor" }, choices), faultOf),
      numberInput("max_rounds", { placeholder, max: 1000 }),
      numberInput("rounds", { placeholder, max: 1000 }),
      withRule(select({ name: "judge" }, choices), faultOf),
      withRule(h("input", { name: "order", placeholder: t("option.orderHelp") }), faultOf),
    ];
    this.#fields = new Map(controls.map((control) => [control, field(t(`option.${control.name}`), control)]));
    this.element = h("div", { class: "row halves" }, [...this.#fields.values()]);
  }

  show(strategy, agents) {
    this.#agents = agents.map((name) => name.toLowerCase());
    for (const [control, element] of this.#fields) element.hidden = !OPTIONS[strategy]?.includes(control.name);
  }

  get values() {
    const given = [...this.#fields].filter(([control, element]) => !element.hidden && control.value.trim());
    const read = ({ name, type, value }) =>
      type === "number" ? +value : name === "order" ? namesIn(value.toLowerCase()) : value;
    return Object.fromEntries(given.map(([control]) => [control.name, read(control)]));
  }
}
