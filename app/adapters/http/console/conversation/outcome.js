// How a run has ended: its answer and why that one, or why it has none and the way to go on.

import { RUNS, at, post } from "../api.js";
import { h } from "../dom.js";
import { fileList, save } from "../files.js";
import { field, form } from "../forms.js";
import { hasWords, listOf, number, t } from "../language.js";
import { markdown } from "../markdown.js";
import { budgetFields, budgetIn, capBudget, modelSelect } from "../options.js";
import { button, folded, hint, longText, notice, primary } from "../parts.js";
import { explained, reworded } from "../problems.js";
import { limitText } from "./figures.js";

const MOST_ITEMS = 200;

export function outcome(run) {
  const artifacts = run.artifacts.length > 0 && [h("h2", {}, t("run.artifacts")), fileList(run.artifacts)];
  if (run.status === "succeeded")
    return [cautions(run), h("section", { class: "card answer" }, answer(run), artifacts, verdict(run))];
  const isFailure = run.status === "failed";
  const lines = [isFailure && explained(run), earlyStop(run), warnings(run)];
  return [
    notice(isFailure ? "problem" : "info", t(`run.${run.status}`), ...lines),
    artifacts && h("section", { class: "card" }, artifacts),
  ];
}

const warnings = (run) => [...new Set(run.warnings.map(reworded))];

function earlyStop({ stop_reason: reason, budget }) {
  if (budget.spent && budget[budget.spent] != null) return t("stop.limit", { limit: limitText(budget, budget.spent) });
  return reason && reason !== "answered" && t(`stop.${reason}`);
}

function cautions(run) {
  const tasks = run.turns.filter((turn) => turn.part === "task" && !turn.parent);
  const isUnaided = tasks.length > 0 && tasks.every((turn) => turn.status !== "succeeded");
  const lines = [earlyStop(run), ...warnings(run)].filter(Boolean);
  return (isUnaided || lines.length > 0) && notice("warning", t(isUnaided ? "run.unaided" : "run.cautions"), lines);
}

function answer({ final, output }) {
  const isTyped = output != null;
  const copy = button(t("run.copy"), async () => {
    await navigator.clipboard.writeText(final);
    copy.textContent = t("run.copied");
  });
  const download = button(t("files.download"), () => save(isTyped ? "answer.json" : "answer.md", final));
  const actions = h("div", { class: "actions" }, navigator.clipboard && copy, download);
  return [
    h("div", { class: "heading" }, h("h2", {}, t("run.answer")), actions),
    isTyped ? [h("div", { class: "typed" }, typed(output)), folded("JSON", longText(final, "code"))] : markdown(final),
  ];
}

/** An object is a list of its fields. The JSON beneath has any items that are left out. */
function typed(value) {
  if (typeof value === "string") return h("span", { class: "text" }, value);
  if (typeof value !== "object" || !value || JSON.isRawJSON?.(value) || !Object.keys(value).length)
    return h("code", {}, JSON.stringify(value));
  const entries = Object.entries(value).slice(0, MOST_ITEMS);
  const more = Object.keys(value).length > MOST_ITEMS && hint(t("files.onlyStart"));
  if (Array.isArray(value))
    return [
      h(
        "ol",
        {},
        entries.map(([, item]) => h("li", {}, typed(item))),
      ),
      more,
    ];
  return [
    h(
      "dl",
      {},
      entries.map(([name, item]) => [h("dt", {}, name), h("dd", {}, typed(item))]),
    ),
    more,
  ];
}

/** Says which agent's answer won, and how that was decided. */
function verdict({ winner, strategy }) {
  if (!winner) return null;
  const { agent, decided_by: by, votes = {}, unreadable_votes: unreadable = [] } = winner;
  const counts = Object.values(votes).sort((a, b) => b - a);
  const total = counts.reduce((sum, count) => sum + count, 0);
  const impasse = !total ? "noVotes" : counts[0] === counts[1] ? "tied" : "noProposal";
  const key = !agent
    ? "all"
    : by === "judge" && strategy === "consensus"
      ? impasse
      : hasWords(`won.${by}`)
        ? by
        : "answer";
  const bar = ([name, count]) =>
    h(
      "li",
      {},
      h("span", {}, name),
      h("span", { class: "track" }, h("span", { class: "bar", vars: { from: 0, length: count / total } })),
      number(count),
    );
  return h(
    "div",
    { class: "verdict" },
    hint(t(`won.${key}`, { agent, count: counts[0], total })),
    total > 0 && h("ul", { class: "tally", "aria-label": t("won.tally") }, Object.entries(votes).map(bar)),
    unreadable.length > 0 && hint(t("won.unreadable", { names: listOf(unreadable) })),
  );
}

/** Builds the form that retries a run. If the budget stopped the run, its fields are not folded away. */
export function retryForm(run, { models, ceiling, add }) {
  const changes = folded(
    t("retry.change"),
    capBudget(budgetFields(run.budget), ceiling),
    field(t("ask.model"), modelSelect(models, t("retry.sameModel"))),
  );
  changes.open = Boolean(run.budget.spent) || run.stop_reason === "budget" || run.error === "out of time";

  async function retry(data) {
    const body = { budget: budgetIn(data), model: data.get("model") || null };
    await add((await post(at(RUNS, run.run_id, "retry"), body)).run_id);
  }

  return form(
    { class: "card retry", "aria-label": t("retry.submit") },
    retry,
    [hint(t("retry.about")), changes],
    primary(t("retry.submit")),
  );
}
