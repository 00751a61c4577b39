// A conversation: its questions and answers on one page, oldest first.

import { ApiError, CONVERSATIONS, RUNS, at, call, get } from "../api.js";
import { fill, h } from "../dom.js";
import { guarded } from "../forms.js";
import { t } from "../language.js";
import { button, title } from "../parts.js";
import { startOf } from "../run/events.js";
import { go, refresh } from "../session.js";
import { Composer } from "./composer.js";
import { Exchange } from "./exchange.js";

const PAGE = 10;

export const conversationView = (place) => show(place, place.id);

/** A run's address leads to its conversation, with that run's work unfolded. */
export async function runView(place) {
  const run = await get(at(RUNS, place.id), place.signal);
  return show(place, run.conversation_id, run.run_id);
}

async function show({ signal, shown }, id, runId) {
  const [{ models }, { teams }] = await Promise.all([get("api/models", signal), get("api/multi-agent/teams", signal)]);
  const conversation = new Conversation(id, signal, models, teams);
  await conversation.load();
  const [first, last] = [conversation.exchanges[0], conversation.exchanges.at(-1)];
  const named = conversation.exchanges.find(({ run }) => run.run_id === runId);
  named?.unfold();
  if ((named ?? last) !== first) shown.then(() => (named ?? last).element.scrollIntoView());
  return conversation.elements;
}

class Conversation {
  exchanges = [];
  /** The budget of the conversation's named team, if it has one. */
  ceiling;
  #list = h("div", { class: "exchanges" });
  #outlet = h("div", { class: "outlet" });
  #earlier = button(
    t("conversation.earlier"),
    guarded(this.#outlet, async () => (await this.#loadEarlier()).element.focus()),
  );
  #footer = h("div", { class: "footer" });
  #query;
  #composer;

  constructor(id, signal, models, teams) {
    Object.assign(this, { id, signal, models, teams });
    this.#query = new URLSearchParams({ conversation_id: id, limit: PAGE });
  }

  get elements() {
    const heading = title(t("conversation.title"), { "data-title": this.exchanges[0].run.message });
    const remove = button(
      t("conversation.delete"),
      guarded(this.#outlet, () => this.#delete()),
      { class: "danger" },
    );
    return [h("div", { class: "heading" }, heading, remove), this.#outlet, this.#earlier, this.#list, this.#footer];
  }

  async load() {
    if (!(await this.#loadEarlier())) throw new ApiError(404, { error: "conversation not found" });
    await this.#drawComposer();
  }

  /** Shows a run that has just been started in it. A failure here must not look as if it had not started. */
  add = (runId) => this.#add(runId).catch(() => this.signal.aborted || refresh());

  async #add(runId) {
    const run = await get(at(RUNS, runId), this.signal);
    for (const each of this.exchanges) each.giveWayTo(run);
    // Another tab may have started the same retry.
    if (!this.exchanges.some((each) => each.run.run_id === runId)) {
      this.exchanges.push(new Exchange(run, this, false));
      this.#list.append(this.exchanges.at(-1).element);
    }
    await this.#drawComposer();
    this.exchanges.at(-1).unfold();
    this.exchanges.at(-1).element.scrollIntoView();
    this.#composer.focus();
  }

  onEnd = () => this.#composer?.draw();

  /** Loads a page of earlier runs, and returns the latest exchange that it added. */
  async #loadEarlier() {
    const page = await get(`${RUNS}?${this.#query}`, this.signal);
    if (!this.exchanges.length) this.ceiling = this.teams.find(({ name }) => name === page.runs[0]?.team)?.budget;
    const runs = await Promise.all(page.runs.toReversed().map((each) => get(at(RUNS, each.run_id), this.signal)));
    const retried = new Set([...runs, ...this.exchanges.map(({ run }) => run)].map((run) => run.retry_of));
    const added = runs.map((run) => new Exchange(run, this, retried.has(run.run_id)));
    this.exchanges.unshift(...added);
    this.#list.prepend(...added.map(({ element }) => element));
    this.#query.set("cursor", page.next_cursor);
    this.#earlier.hidden = !page.next_cursor;
    return added.at(-1);
  }

  async #drawComposer() {
    const last = this.exchanges.at(-1);
    this.#composer = new Composer(last, await startOf(last.run.run_id, this.signal), this);
    fill(this.#footer, this.#composer.element);
  }

  async #delete() {
    if (!this.exchanges.every((each) => each.hasEnded)) throw new ApiError(409, { error: "not finished" });
    if (!confirm(t("conversation.confirm"))) return;
    await call("DELETE", at(CONVERSATIONS, this.id));
    this.#composer.forget();
    go("conversations");
  }
}
