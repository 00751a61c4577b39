// What a run has taken and may take: its time, tokens, cost and budget.

import { now } from "../api.js";
import { cost, duration, listOf, number, t } from "../language.js";
import { LIMITS } from "../options.js";

const BYTES_A_TOKEN = 4;

/** Returns `[label, value]` pairs. `turns` are the run's own or, while it is live, those of its events. */
export function figures(run, turns) {
  const time = (run.ended_at ? Date.parse(run.ended_at) : now()) - Date.parse(run.created_at);
  const { tokens, paid, isEstimate, unpriced } = spending(turns);
  const about = isEstimate ? "≈ " : "";
  const partly = unpriced.length ? ` ${t("run.partlyPriced", { names: listOf(unpriced) })}` : "";
  return [
    ["ask.strategy", t(`strategy.${run.strategy}`)],
    ["run.time", duration(time)],
    ["run.tokens", `${about}${number(tokens)}`],
    ["run.cost", paid ? `${about}${cost(paid)}${partly}` : unpriced.length ? t("run.unpriced") : "—"],
    ["ask.budget", budgetText(run.budget)],
  ].filter(([, value]) => value);
}

/** A turn's figures come with its end. Until then its text is counted. */
function spending(turns) {
  const sum = (of) => turns.reduce((total, turn) => total + of(turn), 0);
  const unpriced = turns.filter(({ usage }) => usage?.total_tokens && !usage.cost);
  return {
    tokens: sum(({ usage, bytes }) => usage?.total_tokens ?? Math.ceil(bytes / BYTES_A_TOKEN)),
    paid: sum(({ usage }) => usage?.cost ?? 0),
    isEstimate: turns.some(({ usage, status }) => !usage || usage.estimated || status === "cancelled"),
    unpriced: [...new Set(unpriced.map(({ agent }) => agent))],
  };
}

export const limitText = (budget, name) =>
  `${t(`budget.${name}`)} ${name === "max_cost" ? cost(budget[name]) : number(budget[name])}`;

function budgetText(budget) {
  const shown = (name) => limitText(budget, name) + (name === budget.spent ? ` ${t("budget.reached")}` : "");
  return LIMITS.filter((name) => budget[name] != null)
    .map(shown)
    .join(", ");
}
