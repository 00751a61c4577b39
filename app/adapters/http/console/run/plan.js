// A plan that waits: approving it, as it is or edited, or rejecting it.

import { RUNS, at, post } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { t } from "../language.js";
import { button, field, form, hint, primary, select } from "../parts.js";

export function planForm({ run_id: runId, strategy }, { round, dispatches, agents }) {
  const isGraph = strategy !== "leader";
  const kept = draft(`plan ${runId} ${round}`);
  const rows = new Set();
  const list = h("ol", { class: "tasks", oninput: keepRows });
  const add = button(t("plan.add"), () => addRow({ id: freeId(), agent: agents[0], task: "" }).focus());

  function freeId() {
    let number = rows.size + 1;
    while ([...rows].some((row) => row.id === `t${number}`)) number++;
    return `t${number}`;
  }

  function addRow({ id, agent, task, depends_on: after = [] }) {
    const row = {
      id,
      agent: select({}, agents.map((name) => [name, name]), agent),
      task: h("textarea", { rows: 2, required: true }, task),
      after: h("input", { value: after.join(", "), placeholder: t("plan.nothing") }),
    };
    const element = h(
      "li",
      {},
      field(isGraph ? `${t("plan.agent")} (${id})` : t("plan.agent"), row.agent),
      field(t("plan.task"), row.task),
      isGraph && field(t("plan.after"), row.after),
      button(t("plan.remove"), () => removeRow(row, element)),
    );
    rows.add(row);
    list.append(element);
    return row.task;
  }

  function removeRow(removed, element) {
    rows.delete(removed);
    element.remove();
    for (const row of rows) row.after.value = waitsFor(row).filter((id) => id !== removed.id).join(", ");
    keepRows();
    add.focus();
  }

  function edited() {
    return [...rows].map((row) => ({
      agent: row.agent.value,
      task: row.task.value,
      ...(isGraph && { id: row.id, depends_on: waitsFor(row) }),
    }));
  }

  function keepRows() {
    kept.set("rows", edited());
  }

  function decide(data, { value: decision }) {
    const plan = decision === "approve" && { dispatches: edited() };
    return post(at(RUNS, runId, "plan"), { decision, ...plan, round, feedback: data.get("feedback") });
  }

  // Only the two buttons decide. Enter in a field would approve, also after the feedback "No!".
  const onkeydown = (event) => event.key === "Enter" && event.target.matches("input, select") && event.preventDefault();
  for (const task of kept.get("rows") ?? dispatches) addRow(task);
  const feedback = field(t("plan.feedback"), h("textarea", { name: "feedback", rows: 1 }), t("plan.feedbackHelp"));
  return form(
    { class: "card plan", "aria-label": t("plan.title"), kept, onkeydown },
    decide,
    [h("h2", {}, t("plan.title")), hint(t("plan.about")), list, h("div", {}, add), feedback],
    primary(t("plan.approve"), { value: "approve" }),
    h("button", { value: "reject", formnovalidate: true }, t("plan.reject")),
  );
}

const waitsFor = (row) => row.after.value.split(/[,，、]/).map((id) => id.trim()).filter(Boolean);
