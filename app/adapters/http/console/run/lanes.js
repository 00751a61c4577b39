// A lane for each agent, with its turns, their text and their tool calls.

import { fill, h } from "../dom.js";
import { t } from "../language.js";
import { pill } from "../parts.js";
import { link } from "../session.js";
import { statusAfter } from "./story.js";

// Text goes into blocks of about this many characters, as the browser lays a whole block out for each new word.
const BLOCK = 1500;

export class Lanes {
  element = h("div", { class: "lanes" });
  #lanes = new Map();
  #turns = new Map();
  #story;

  constructor(story) {
    this.#story = story;
  }

  add(event) {
    const turn = this.#turns.get(event.turn_id);
    switch (event.type) {
      case "turn.started":
        return this.#begin(event, turn);
      case "turn.delta":
        return event.waiting ? turn.wait(event.waiting) : turn.write(event.text);
      case "tool.started":
        return turn.callTool(event);
      case "tool.finished":
        return turn.endTool(event);
      case "turn.finished":
      case "turn.failed":
        turn.end(event);
        return this.#lane(event.agent).count(-1, statusAfter(event));
    }
  }

  #begin(event, earlier) {
    const turn = new Turn(event);
    const lane = this.#lane(event.agent);
    this.#turns.set(event.turn_id, turn);
    // A new attempt replaces the text of the one before.
    if (earlier) return earlier.element.replaceWith(turn.element);
    lane.turns.append(turn.element);
    lane.count(+1);
  }

  #lane(agent) {
    if (!this.#lanes.has(agent)) {
      const threads = this.#story.terms.thread_ids;
      const lane = new Lane(agent, this.#story.hueOf(agent), Object.hasOwn(threads, agent) && threads[agent]);
      this.#lanes.set(agent, lane);
      this.element.append(lane.element);
    }
    return this.#lanes.get(agent);
  }
}

class Lane {
  turns = h("div");
  #status = h("span");
  #running = 0;

  constructor(agent, hue, threadId) {
    const thread = threadId && h("a", { href: link("thread", threadId) }, t("lane.thread"));
    const head = h("div", { class: "lane-head" }, h("h3", {}, agent), thread, this.#status);
    const body = h("div", { class: "lane-body", tabindex: 0, role: "group", "aria-label": agent }, this.turns);
    this.element = h("article", { class: "lane", "data-agent": agent, vars: { hue } }, head, body);
  }

  count(change, outcome) {
    this.#running += change;
    fill(this.#status, pill(this.#running ? "running" : outcome));
  }
}

class Turn {
  #block = null;
  #waiting = null;
  #written = "";
  #calls = new Map();

  constructor({ message, attempt }) {
    const task = h("details", { class: "task" }, h("summary", {}, message.slice(0, 300)), h("p", {}, message));
    this.element = h("div", { class: "turn running" }, task, attempt > 1 && h("small", {}, t("lane.again")));
  }

  wait({ reason }) {
    this.#waiting?.remove();
    this.#waiting = this.element.appendChild(h("small", {}, t("lane.waiting", { reason })));
  }

  write(text) {
    this.#waiting?.remove();
    this.#written += text;
    for (let rest = text; rest; ) {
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

  endTool({ call, result, failed }) {
    this.#settle(call, failed ? "failed" : "succeeded").append(h("pre", {}, result));
  }

  end(event) {
    this.element.classList.remove("running");
    this.#waiting?.remove();
    for (const call of this.#calls.keys()) this.#settle(call, "cancelled");
    // The end has the text that counts. It differs where an upstream has rewritten what it streamed.
    if (!this.#written.includes(event.text.trim())) {
      for (const block of this.element.querySelectorAll(".text")) block.remove();
      this.#block = null;
      this.write(event.text);
    }
    this.#written = "";
    const tasks = (event.dispatches ?? []).map(({ agent, task }) => h("li", {}, h("b", {}, agent), " ", task));
    const remarks = [
      tasks.length > 0 && h("ul", { class: "dispatches" }, tasks),
      event.truncated && h("small", {}, t("lane.truncated")),
      event.error && h("p", { class: statusAfter(event) }, event.detail),
    ];
    this.element.append(...remarks.filter(Boolean));
  }

  #settle(call, status) {
    const element = this.#calls.get(call);
    this.#calls.delete(call);
    element.querySelector(".pill").replaceWith(pill(status));
    return element;
  }
}
