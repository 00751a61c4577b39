// The tasks of a plan that waits, as fields that can be edited.

import { h } from "./dom.js";
import { field, select, withRule } from "./forms.js";
import { t } from "./language.js";
import { namesIn } from "./options.js";
import { button } from "./parts.js";

/** Returns `{fields, edits}`. An entry from the inbox does not list the `agents` that an edit may name. */
export function planEditor({ dispatches, agents = [...new Set(dispatches.map(({ agent }) => agent))] }, draft) {
  const isGraph = Boolean(dispatches[0]?.id);
  const rows = new Set();
  const list = h("ol", { class: "tasks", oninput: keepRows });
  const add = button(t("plan.add"), () => keepRows(addRow({ id: freeId(), agent: agents[0], task: "" }).focus()));
  withRule(add, () => !rows.size && t("fault.noTasks"));

  function freeId() {
    let number = rows.size + 1;
    while ([...rows].some((row) => row.id === `t${number}`)) number++;
    return `t${number}`;
  }

  function addRow({ id, agent, task, depends_on: after = [] }) {
    const row = {
      id,
      agent: select(
        {},
        [...new Set([...agents, agent])].map((name) => [name, name]),
        agent,
      ),
      task: h("textarea", { rows: 2, required: true }, task),
      after: withRule(h("input", { value: after.join(", "), placeholder: t("plan.nothing") }), () => faultInOrder(row)),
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
    for (const row of rows)
      row.after.value = waitsFor(row)
        .filter((id) => id !== removed.id)
        .join(", ");
    keepRows();
    add.focus();
  }

  function faultInOrder(row) {
    const byId = new Map([...rows].map((each) => [each.id, each]));
    const unknown = waitsFor(row).find((id) => !byId.has(id));
    // A set's loop also visits what is added on the way.
    const needed = new Set(waitsFor(row));
    for (const id of needed) if (byId.has(id)) waitsFor(byId.get(id)).forEach((each) => needed.add(each));
    return unknown ? t("fault.unknownTask", { id: unknown }) : needed.has(row.id) && t("fault.cycle");
  }

  function edited() {
    return [...rows].map((row) => ({
      agent: row.agent.value,
      task: row.task.value,
      ...(isGraph && { id: row.id, depends_on: waitsFor(row) }),
    }));
  }

  function keepRows() {
    draft.set({ rows: edited() });
  }

  for (const task of draft.get("rows") ?? dispatches) addRow(task);
  return { fields: [list, h("div", {}, add)], edits: () => draft.get("rows") && { dispatches: edited() } };
}

const waitsFor = (row) => namesIn(row.after.value);
