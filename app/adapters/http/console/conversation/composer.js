// The box under a conversation. It asks the next question or, while a run is under way, adds a message to that.

import { RUNS, at, post, runStarter } from "../api.js";
import { fill, h } from "../dom.js";
import { Draft } from "../drafts.js";
import { Attachments } from "../files.js";
import { field, form } from "../forms.js";
import { t } from "../language.js";
import {
  PLANNERS,
  approvalCheck,
  budgetFields,
  capBudget,
  conductIn,
  questionsCheck,
  schemaField,
} from "../options.js";
import { folded, primary } from "../parts.js";

export class Composer {
  #label = h("span");
  #text = h("textarea", { name: "message", rows: 1, required: true, "data-enter-sends": true });
  #submit = primary("");
  #start;
  #exchange;
  #started;
  #attachments;
  #options;
  #draft;

  /** `exchange` is the conversation's last, and `started` its first event. `add` is called with the next run. */
  constructor(exchange, started, { ceiling, add }) {
    this.#exchange = exchange;
    this.#started = started;
    this.#draft = new Draft(`follow-up ${exchange.run.conversation_id}`);
    // What was typed stays, while the options become those of the latest run.
    if (this.#draft.get("after") !== started.run_id) this.#keepOnly("message=", "files");
    this.#start = runStarter(this.#draft);
    this.#attachments = new Attachments(this.#draft);
    this.#options = folded(
      t("composer.options"),
      PLANNERS.includes(started.strategy) && approvalCheck(started.approve_plans),
      questionsCheck(started.ask_user),
      capBudget(budgetFields(started.budget), ceiling),
      schemaField(started.output_schema),
    );
    const send = (data) => (exchange.hasEnded ? this.#ask(data, add) : this.#steer(data));
    const fields = [field(this.#label, this.#text), this.#attachments.element, this.#options];
    this.element = form(
      { class: "card composer", draft: this.#draft, keepsDraft: true },
      send,
      fields,
      this.#attachments.button,
      this.#submit,
    );
    this.#attachments.listenOn(this.element);
    // Open the options if a draft has changed any, so that no hidden option takes effect.
    const isChanged = (each) =>
      each.type === "checkbox" ? each.checked !== each.defaultChecked : each.value !== each.defaultValue;
    this.#options.open = [...this.#options.querySelectorAll("[name]")].some(isChanged);
    this.draw();
  }

  draw() {
    const { hasEnded, run } = this.#exchange;
    fill(this.#label, t(hasEnded ? "composer.followUp" : "composer.steer"));
    fill(this.#submit, t(hasEnded ? "ask.submit" : "composer.send"));
    this.#text.placeholder = t(hasEnded ? "composer.followUpHelp" : "composer.steerHelp");
    for (const part of [this.#options, this.#attachments.button]) part.hidden = !hasEnded;
    // The next question would meet the same limit. A run without an answer shows it in its own form.
    this.#options.open ||= run.status === "succeeded" && Boolean(run.budget.spent);
  }

  focus() {
    this.#text.focus({ preventScroll: true });
  }

  forget() {
    this.#draft.clear();
  }

  async #ask(data, onStart) {
    const { run_id: continues, max_rounds: maxRounds } = this.#started;
    const files = await this.#attachments.ids();
    const runId = await this.#start({
      continues,
      message: data.get("message"),
      files,
      max_rounds: maxRounds,
      ...conductIn(data),
    });
    this.#draft.clear();
    this.#text.value = "";
    await onStart(runId);
  }

  async #steer(data) {
    await post(at(RUNS, this.#started.run_id, "messages"), { message: data.get("message") });
    this.#text.value = "";
    this.#draft.keep(this.element);
  }

  #keepOnly(...names) {
    const kept = names.map((name) => [name, this.#draft.get(name)]);
    this.#draft.clear();
    this.#draft.set({ ...Object.fromEntries(kept), after: this.#started.run_id });
  }
}
