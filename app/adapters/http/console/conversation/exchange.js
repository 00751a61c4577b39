// One run in a conversation: its question, what it waits for, its answer, and its team's work folded beneath.

import { RUNS, at, get, now, post } from "../api.js";
import { every, fill, fillOnChange, h, keyedList } from "../dom.js";
import { fileList } from "../files.js";
import { guarded } from "../forms.js";
import { moment, t } from "../language.js";
import { button, hint, loading, longText, notice, pill, statusOf } from "../parts.js";
import { isMineToDecide, pendingCard, refreshInbox } from "../pending.js";
import { explained, problem } from "../problems.js";
import { follow } from "../run/events.js";
import { RunState } from "../run/state.js";
import { Work } from "../run/work.js";
import { figures } from "./figures.js";
import { outcome, retryForm } from "./outcome.js";

const REDRAW = 250;
const SILENT = 8000; // Milliseconds without a word from a model, before the reader is told.

export class Exchange {
  #state = new RunState();
  #work = new Work(this.#state);
  #inputs = h("div", { class: "stack" });
  #status = h("span", { role: "status" });
  #figures = h("dl", { class: "figures" });
  #outlet = h("div", { class: "outlet" });
  #cancel = button(
    t("run.cancel"),
    guarded(this.#outlet, () => this.#stop()),
    { class: "danger" },
  );
  #connection = h("div", { class: "outlet" });
  #delays = h("div", { class: "outlet delays" });
  #cards = h("div", { class: "stack" });
  #showPending = keyedList(this.#cards, (entry) => pendingCard(this.run.run_id, entry));
  #outcome = h("div", { class: "stack" });
  #retry = h("div", { class: "stack" });
  #loading = loading();
  #fold;
  #conversation;
  #isFollowing = false;
  #isRetried;
  #hasNews = false;

  /** `run` is what the server's `GET` gives. `conversation` is the one that shows it. */
  constructor(run, conversation, isRetried) {
    this.run = run;
    this.#conversation = conversation;
    this.#isRetried = isRetried;
    const summary = h("summary", {}, t("run.work"));
    const ontoggle = () => this.#fold.open && this.#follow();
    this.#fold = h(
      "details",
      { class: "work", open: !this.hasEnded, ontoggle },
      summary,
      this.#loading,
      this.#work.element,
    );
    const asked = h(
      "div",
      { class: "asked" },
      longText(run.message, "question"),
      fileList(run.files),
      h("small", {}, moment(run.created_at)),
    );
    this.element = h(
      "article",
      { class: "exchange", tabindex: -1, "data-run": run.run_id },
      run.retry_of ? hint(t("retry.of", { question: run.message.slice(0, 80) })) : asked,
      this.#inputs,
      h("div", { class: "summary" }, this.#status, this.#figures, this.#cancel),
      this.#outlet,
      this.#connection,
      this.#delays,
      this.#cards,
      this.#outcome,
      this.#retry,
      this.#fold,
    );
    this.#drawSummary();
    if (this.hasEnded) this.#drawEnd();
    else this.#follow();
  }

  get hasEnded() {
    return Boolean(this.run.ended_at);
  }

  unfold() {
    this.#fold.open = true;
  }

  /** Folds this run away for a later one, and removes the retry form if the later run is its retry. */
  giveWayTo(later) {
    if (this.hasEnded) this.#fold.open = false;
    if (later.retry_of === this.run.run_id) fill(this.#retry);
  }

  /** A finished run's events are read only once its work is unfolded, and shown only once they are all there. */
  async #follow() {
    if (this.#isFollowing) return;
    this.#isFollowing = true;
    const { signal } = this.#conversation;
    const ended = new AbortController();
    const onConnection = (isUp) =>
      fill(this.#connection, !isUp && notice("warning", t("run.reconnecting"), t("run.reconnectingNext")));
    every(REDRAW, AbortSignal.any([signal, ended.signal]), () => this.hasEnded || this.#draw());
    try {
      await follow(this.run.run_id, signal, (event) => this.#add(event), onConnection);
      if (!signal.aborted) this.#end(this.#state.finished);
    } catch (error) {
      fill(this.#connection, problem(error));
    } finally {
      ended.abort();
      this.#loading.remove();
    }
  }

  #add(event) {
    this.#state.add(event);
    this.#work.add(event);
    this.#hasNews = true;
    if (this.hasEnded) return;
    // The server says which tasks will not run, and which limit was reached.
    if (event.type === "plan.decided" || event.limit) this.#read();
    if (event.type.startsWith("input.") || event.type.startsWith("plan.")) refreshInbox();
  }

  async #read() {
    const run = await get(at(RUNS, this.run.run_id), this.#conversation.signal).catch(() => null);
    if (!run || run.ended_at || this.hasEnded) return; // The run's last event has all this, and more.
    this.run = run;
    this.#hasNews = true;
  }

  async #stop() {
    this.#end(await post(at(RUNS, this.run.run_id, "cancel")));
  }

  #end(run) {
    if (this.#state.finished) this.#work.draw(run.tasks_not_run);
    if (this.hasEnded) return;
    const hadFocus = document.activeElement === this.#cancel;
    this.run = run;
    fill(this.#outlet);
    this.#drawSummary();
    this.#drawEnd();
    if (hadFocus) this.element.focus({ preventScroll: true });
    this.#conversation.onEnd();
  }

  #draw() {
    if (!this.#state.started || (!this.#hasNews && this.#state.pending.size && !this.#state.writing.length)) return;
    this.#hasNews = false;
    this.#loading.remove();
    this.#drawSummary();
    this.#work.draw(this.run.tasks_not_run);
  }

  #drawSummary() {
    const { run } = this;
    const state = this.#state;
    const isLive = !this.hasEnded && state.started;
    // The events are read from the start, and must not bring back what has been decided since.
    const decided = new Set(run.decisions?.map(({ id }) => id));
    const pending = isLive ? [...state.pending.values()].filter(({ id }) => !decided.has(id)) : [];
    const waiting = pending.some(isMineToDecide)
      ? "waiting"
      : pending.length && !state.writing.length
        ? "held"
        : "running";
    const status = isLive ? waiting : statusOf(run);
    const shown = figures(run, isLive ? [...state.turns.values()] : run.turns).filter(
      ([name]) => name !== "run.time" || !pending.length,
    );
    const figure = ([name, value]) => h("div", {}, h("dt", {}, t(name)), h("dd", { "data-figure": name }, value));
    const inputs = isLive ? state.inputs : [...(run.decisions ?? []), ...(run.messages ?? [])];
    const delays = isLive && !this.#connection.firstChild ? state.writing.map(delayOf).filter(Boolean) : [];
    fillOnChange(this.#status, status, () => pill(status));
    fillOnChange(this.#figures, shown, () => shown.map(figure));
    fillOnChange(
      this.#inputs,
      inputs.map(({ id }) => id),
      () => inputs.map(inputOf),
    );
    fillOnChange(this.#delays, delays, () => delays.map((delay) => hint(delay)));
    this.#showPending(pending);
    this.#cancel.hidden = this.hasEnded;
  }

  #drawEnd() {
    const { run } = this;
    fill(this.#outcome, outcome(run));
    fill(this.#retry, run.status !== "succeeded" && !this.#isRetried && retryForm(run, this.#conversation));
  }
}

/** Says why a turn shows no progress, if it is delayed. */
function delayOf({ agent, waiting, heardAt }) {
  const seconds = (milliseconds) => Math.max(Math.round(milliseconds / 1000), 0);
  if (waiting) {
    const [cause] = explained({ error: "upstream error", detail: waiting.reason });
    return t("delay.waiting", { agent, cause, seconds: seconds(Date.parse(waiting.retry_at) - now()) });
  }
  return now() - heardAt > SILENT && t("delay.silent", { agent, seconds: seconds(now() - heardAt) });
}

/** What a person has sent since the question. A plan's fate is shown with its tasks. */
function inputOf({ message, kind, decision, question, answer, decided_by: by, ...entry }) {
  if (message) return h("div", { class: "asked" }, longText(message, "question"), h("small", {}, t("run.added")));
  if (kind === "question")
    return h(
      "div",
      { class: "asked" },
      h("small", {}, `${entry.agent}: ${question}`),
      longText(answer ?? t("decided.noAnswer"), "question"),
    );
  return kind === "tool" && hint(t(`decided.${decision}`, { ...entry, by: by?.replace(/^[^:]*:/, "") }));
}
