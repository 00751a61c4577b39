// What happened in each round: who had which part, and what became of each task.

import { h } from "../dom.js";
import { hasWords, t } from "../language.js";
import { folded, longText, pill } from "../parts.js";
import { reworded } from "../problems.js";

const SHORT_TASK = 200;

/** Such as "Round 2" or "Judge". */
export function stageOf({ part, round }) {
  return round ? t(part === "step" ? "rounds.step" : "rounds.round", { round }) : partOf({ part });
}

export const partOf = ({ part }) => (hasWords(`part.${part}`) ? t(`part.${part}`) : part);

export function rounds(state, notRun) {
  const stages = Map.groupBy(
    [...state.turns.values()].filter((turn) => !turn.parent),
    stageOf,
  );

  function stage([name, turns]) {
    const { planned, dropped } = state.tasksOf(turns[0].round, notRun);
    const parts = turns
      .filter((turn) => turn.part !== "task")
      .map((turn) => row(turn, turn.round && h("span", {}, partOf(turn))));
    return h(
      "li",
      {},
      h("h3", {}, name),
      h(
        "ul",
        {},
        parts,
        [...planned, ...dropped].map((task) => row(task, taskText(task))),
      ),
    );
  }

  function row({ agent, status, reason }, about) {
    const why = reason && h("small", { class: "reason" }, reworded(reason));
    return h("li", { vars: { hue: state.hueOf(agent) } }, h("b", {}, agent), h("div", {}, about, why), pill(status));
  }

  return h("ol", { class: "rounds" }, [...stages].map(stage));
}

function taskText({ task }) {
  return task.length > SHORT_TASK ? folded(`${task.slice(0, SHORT_TASK / 2)}…`, longText(task)) : longText(task);
}
