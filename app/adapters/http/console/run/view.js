// One run, live or past. Everything is drawn from its events, so a reload shows the same.

import { RUNS, at, call, post } from "../api.js";
import { fill, h } from "../dom.js";
import { cost, duration, number, t } from "../language.js";
import { button, buttonLink, guarded, notice, pill, problem, title } from "../parts.js";
import { go, link } from "../session.js";
import { follow } from "./events.js";
import { graph } from "./graph.js";
import { Lanes } from "./lanes.js";
import { outcome } from "./outcome.js";
import { planForm } from "./plan.js";
import { Story } from "./story.js";
import { timeline } from "./timeline.js";

const REDRAW = 200;

export async function runView(signal, runId) {
  const page = new RunPage(runId);
  const started = Promise.withResolvers();
  const ticking = setInterval(() => page.draw(), REDRAW);
  signal.addEventListener("abort", () => clearInterval(ticking));

  function onEvent(event) {
    page.add(event);
    started.resolve();
  }

  function onConnection(isUp) {
    page.say(!isUp && notice("warning", t("run.reconnecting"), t("run.reconnectingNext")));
    if (!isUp) started.resolve();
  }

  follow(runId, signal, onEvent, onConnection)
    .catch((error) => page.say(problem(error, buttonLink(t("nav.runs"), link("runs")))))
    .finally(() => {
      clearInterval(ticking);
      page.draw();
      started.resolve();
    });
  await started.promise;
  page.draw();
  return page.elements;
}

class RunPage {
  #story = new Story();
  #lanes = new Lanes(this.#story);
  #title = title();
  #status = h("span", { role: "status" });
  #figures = h("dl", { class: "figures" });
  #action = h("div", { class: "actions" });
  #outlet = h("div", { class: "outlet" });
  #next = h("div", { class: "stack" });
  #timeline = h("div");
  #graph = h("div", { class: "graph", tabindex: 0, role: "group", "aria-label": t("run.graph") });
  #graphSection = section("run.graph", this.#graph);
  #teamSections = [section("run.timeline", this.#timeline), section("run.lanes", this.#lanes.element, "")];
  #path;
  #drawnStage;
  #hasNews = false;

  constructor(runId) {
    this.#path = at(RUNS, runId);
    const [timelineSection, lanesSection] = this.#teamSections;
    this.elements = [
      h("div", { class: "heading" }, this.#title, this.#action),
      h("div", { class: "summary" }, this.#status, this.#figures),
      this.#outlet,
      this.#next,
      this.#graphSection,
      lanesSection,
      timelineSection,
    ];
  }

  add(event) {
    this.#story.add(event);
    this.#lanes.add(event);
    this.#hasNews ||= event.type !== "turn.delta";
  }

  say(message) {
    fill(this.#outlet, message);
  }

  draw() {
    const story = this.#story;
    if (!story.terms || !(this.#hasNews || story.status === "running")) return;
    this.#drawStage();
    this.#drawFigures();
    fill(this.#timeline, timeline(story));
    for (const each of this.#teamSections) each.hidden = !story.turns.size;
    this.#graphSection.hidden = !story.plan?.dispatches[0]?.id;
    if (this.#hasNews && !this.#graphSection.hidden) fill(this.#graph, graph(story));
    this.#hasNews = false;
  }

  /** Only when the stage changes: these parts hold what the reader is typing. */
  #drawStage() {
    const { status, terms, plan, finished } = this.#story;
    const stage = status === "waiting" ? plan : status;
    if (stage === this.#drawnStage) return;
    this.#drawnStage = stage;
    const hadFocus = [this.#next, this.#action].some((part) => part.contains(document.activeElement));
    fill(this.#title, terms.message).title = terms.message;
    fill(this.#status, pill(status));
    fill(this.#next, finished ? outcome(terms, finished) : status === "waiting" && planForm(terms, plan));
    const act = finished ? () => this.#delete() : () => post(`${this.#path}/cancel`);
    fill(this.#action, button(t(finished ? "delete" : "run.cancel"), guarded(this.#outlet, act), { class: "danger" }));
    if (hadFocus) this.#title.focus({ preventScroll: true });
  }

  #drawFigures() {
    const { terms, usage, elapsed } = this.#story;
    const figure = (name, value) => h("div", {}, h("dt", {}, t(name)), h("dd", { "data-figure": name }, value));
    fill(
      this.#figures,
      terms.team && figure("ask.team", terms.team),
      figure("ask.strategy", t(`strategy.${terms.strategy}`)),
      figure("run.time", duration(elapsed)),
      figure("run.tokens", `${usage.estimated ? "≈ " : ""}${number(usage.tokens)}`),
      figure("run.cost", usage.cost ? cost(usage.cost) : "—"),
    );
  }

  async #delete() {
    if (!confirm(t("run.confirm"))) return;
    await call("DELETE", this.#path);
    go("runs");
  }
}

function section(name, content, kind = "card") {
  return h("section", { class: `stack ${kind}`, hidden: true }, h("h2", {}, t(name)), content);
}
