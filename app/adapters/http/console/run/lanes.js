// A lane for each agent, with its turns, their text and their tool calls.

import { fillOnChange, h } from "../dom.js";
import { t } from "../language.js";
import { pill } from "../parts.js";
import { explained } from "../problems.js";
import { link } from "../session.js";
import { partOf, stageOf } from "./rounds.js";
import { statusAfter } from "./state.js";

// Text goes into blocks of about this many characters, as the browser lays a whole block out for each new word.
const BLOCK = 1500;

export class Lanes {
  element = h("div", { class: "lanes" });
  #lanes = new Map();
  #turns = new Map();
  #state;

  constructor(state) {
    this.#state = state;
  }

  add(event) {
    const turn = this.#turns.get(event.turn_id);
    switch (event.type) {
      case "turn.started":
        return this.#begin(event, turn);
      case "turn.delta":
        return event.summarised ? turn.remark(t("lane.summarised", event.summarised)) : turn.write(event.text);
      case "tool.started":
        return turn.callTool(event);
      case "tool.finished":
        return turn.endTool(event);
      case "turn.finished":
      case "turn.failed":
        return turn.end(event);
    }
  }

  draw() {
    for (const [agent, lane] of this.#lanes) lane.show(this.#state.statusOf(agent));
  }

  #begin(event, earlier) {
    const turn = new Turn(this.#state.turns.get(event.turn_id));
    const lane = this.#lane(event.agent);
    this.#turns.set(event.turn_id, turn);
    // A new attempt replaces the text of the one before.
    if (earlier) earlier.element.replaceWith(turn.element);
    else lane.turns.append(turn.element);
  }

  #lane(agent) {
    if (!this.#lanes.has(agent)) {
      const threads = this.#state.started.thread_ids;
      const lane = new Lane(agent, this.#state.hueOf(agent), Object.hasOwn(threads, agent) && threads[agent]);
      this.#lanes.set(agent, lane);
      this.element.append(lane.element);
    }
    return this.#lanes.get(agent);
  }
}

class Lane {
  turns = h("div");
  #status = h("span");

  constructor(agent, hue, threadId) {
    const thread = threadId && h("a", { href: link("thread", threadId) }, t("lane.thread"));
    const head = h("div", { class: "lane-head" }, h("h2", {}, agent), thread, this.#status);
    const body = h("div", { class: "lane-body", tabindex: 0, role: "group", "aria-label": agent }, this.turns);
    this.element = h("article", { class: "lane", "data-agent": agent, vars: { hue } }, head, body);
  }

  show(status) {
    fillOnChange(this.#status, status, () => pill(status));
  }
}

class Turn {
  #block = null;
  #written = "";
  #calls = new Map();

  constructor(start) {
    const { message, part, round, parent, attempt, resumed, reused } = start;
    const label = [stageOf(start), round && partOf(start), parent && t("lane.nested")].filter(Boolean).join(" · ");
    // Any other turn's message is a prompt of the server's.
    const task = () =>
      h("details", { class: "task" }, h("summary", {}, `${label}: ${message.slice(0, 300)}`), h("p", {}, message));
    this.element = h("div", { class: "turn running" }, part === "task" ? task() : h("small", { class: "task" }, label));
    if (attempt > 1 && !resumed) this.remark(t("lane.again"));
    if (reused) this.remark(t("lane.reused"));
  }

  remark(text) {
    this.element.append(h("small", {}, text));
    this.#block = null;
  }

  write(text) {
    this.#written += text;
    for (let rest = text; rest;) {
      this.#block ??= this.element.appendChild(h("div", { class: "text" })).appendChild(new Text());
      const room = Math.max(BLOCK - this.#block.length, 0);
      // A block ends with a line or, where lines are very long, with a word or a sentence.
      const boundary = this.#block.length + rest.length > 4 * BLOCK ? /[\s。]/ : /\n/;
      const found = rest.slice(room).search(boundary);
      const end = found < 0 ? rest.length : room + found + 1;
      this.#block.appendData(rest.slice(0, end));
      rest = rest.slice(end);
      if (found >= 0) this.#block = null;
    }
  }

  callTool({ call, tool, arguments: given }) {
    const summary = h("summary", {}, h("code", {}, tool), pill("running"));
    this.#calls.set(call, this.element.appendChild(h("details", { class: "tool" }, summary, h("pre", {}, given))));
    this.#block = null;
  }

  endTool({ call, result, failed, interrupted }) {
    this.#settle(call, interrupted ? "unknown" : failed ? "failed" : "succeeded").append(h("pre", {}, result));
  }

  end(event) {
    this.element.classList.remove("running");
    for (const call of this.#calls.keys()) this.#settle(call, "unknown");
    // The end has the text that counts. It differs where an upstream has rewritten what it streamed.
    if (!this.#written.includes(event.text.trim())) {
      for (const block of this.element.querySelectorAll(".text")) block.remove();
      this.#block = null;
      this.write(event.text);
    }
    this.#written = "";
    if (event.dispatches?.length) this.remark(t("lane.planned", { count: event.dispatches.length }));
    if (event.truncated) this.remark(t("lane.truncated"));
    if (event.error) this.element.append(h("div", { class: statusAfter(event) }, explained(event)));
  }

  #settle(call, status) {
    const element = this.#calls.get(call);
    this.#calls.delete(call);
    element.querySelector(".pill").replaceWith(pill(status));
    return element;
  }
}
