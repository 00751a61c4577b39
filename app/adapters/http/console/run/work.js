// A team's work on one question: its lanes, its rounds, a supervisor's graph and the timeline.

import { fill, fillOnChange, h } from "../dom.js";
import { t } from "../language.js";
import { graph } from "./graph.js";
import { Lanes } from "./lanes.js";
import { rounds } from "./rounds.js";
import { timeline } from "./timeline.js";

export class Work {
  #state;
  #lanes;
  #rounds = h("div");
  #timeline = h("div");
  #graph = h("div", { class: "graph", tabindex: 0, role: "group", "aria-label": t("run.graph") });
  #graphSection = section("run.graph", this.#graph);

  constructor(state) {
    this.#state = state;
    this.#lanes = new Lanes(state);
    const sections = [this.#graphSection, section("run.rounds", this.#rounds), section("run.timeline", this.#timeline)];
    this.element = h("div", { class: "stack", hidden: true }, this.#lanes.element, sections);
  }

  add(event) {
    this.#lanes.add(event);
  }

  /** `notRun` is the run's `tasks_not_run`. */
  draw(notRun = []) {
    const state = this.#state;
    this.element.hidden = !state.turns.size;
    if (!state.turns.size) return;
    const standing = [
      [...state.turns.values()].map((turn) => turn.status),
      [...state.plans.values()].map((plan) => plan.decision),
      notRun,
    ];
    const { planned } = state.tasksOf(state.plans.size, notRun);
    this.#graphSection.hidden = !planned[0]?.id;
    if (planned[0]?.id) fillOnChange(this.#graph, standing, () => graph(planned, state));
    fillOnChange(this.#rounds, standing, () => rounds(state, notRun));
    this.#lanes.draw();
    fill(this.#timeline, timeline(state));
  }
}

function section(name, content) {
  return h("section", { class: "card" }, h("h2", {}, t(name)), content);
}
