// How a run has ended: its answer or why it has none, and the way to go on from there.

import { post, runStarter } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { t } from "../language.js";
import { button, field, form, guarded, notice, primary } from "../parts.js";
import { go } from "../session.js";

// The one place where a string becomes HTML. The server has escaped all that the model wrote.
const rendered = globalThis.trustedTypes?.createPolicy("markdown", { createHTML: (html) => html });

export function outcome(terms, run) {
  const early = run.stop_reason !== "answered" && run.stop_reason && t(`stop.${run.stop_reason}`);
  const cautions = [early, ...run.warnings].filter(Boolean);
  if (run.status !== "succeeded") return [noAnswer(terms, run, early), terms.strategy === "leader" && followUp(terms, run)];
  return [cautions.length > 0 && notice("warning", t("run.cautions"), ...cautions), answer(run.final), followUp(terms, run)];
}

function answer(text) {
  const body = h("div", { class: "text" }, text);
  // Where this fails, or the answer is too long to render, it stays as plain text.
  post("api/markdown", { text }).then(
    ({ html }) => Object.assign(body, { className: "markdown", innerHTML: rendered?.createHTML(html) ?? html }),
    () => {},
  );
  const copy = button(t("run.copy"), async () => {
    await navigator.clipboard.writeText(text);
    copy.textContent = t("run.copied");
  });
  const heading = h("div", { class: "heading" }, h("h2", {}, t("run.answer")), navigator.clipboard && copy);
  return h("section", { class: "card answer" }, heading, body);
}

function noAnswer(terms, run, early) {
  const outlet = h("div", { class: "outlet" });
  const start = runStarter();
  const again = guarded(outlet, async () => go("run", await start(sameAs(terms))));
  const failed = run.status === "failed";
  const actions = h("div", { class: "actions" }, button(t("run.again"), again));
  const lines = [failed && run.detail, early, t(`run.${run.status}Next`), actions, outlet];
  return notice(failed ? "problem" : "info", t(`run.${run.status}`), ...lines);
}

function followUp(terms, run) {
  const start = runStarter();
  const exchange = [{ role: "user", content: terms.message }, { role: "assistant", content: run.final }];
  // A leader's team has the conversation in its threads. Any other is told it.
  const conversation =
    terms.strategy === "leader" ? { thread_ids: run.thread_ids, history: [] } : { history: [...terms.history, ...exchange] };
  return form(
    { class: "follow-up", kept: draft(`follow-up ${run.run_id}`) },
    async (data) => go("run", await start({ ...sameAs(terms), ...conversation, message: data.get("message") })),
    field(t("run.followUp"), h("textarea", { name: "message", rows: 1, required: true })),
    primary(t("ask.submit")),
  );
}

/** A request for the run that these are the terms of. Fields that a request does not have are ignored. */
function sameAs(terms) {
  // Where it has threads, a new run goes on in them, and they hold the history already.
  return { ...terms.options, ...terms, history: terms.strategy === "leader" ? [] : terms.history };
}
