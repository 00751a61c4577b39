// What waits for a person: a plan, a tool call or a question. A conversation and the inbox show the same cards.

import { RUNS, at, get, post } from "./api.js";
import { h } from "./dom.js";
import { Draft } from "./drafts.js";
import { field, form, withRule } from "./forms.js";
import { t } from "./language.js";
import { jsonIn } from "./options.js";
import { hint, longText, notice, primary } from "./parts.js";
import { planEditor } from "./plan.js";
import { session } from "./session.js";

const MOST_LISTED = 200;

/** Emits `change` with the entries that the caller may decide, each time that they are fetched. */
export const inbox = new EventTarget();

export async function readInbox(signal) {
  const { pending, next_cursor: more } = await get(`api/multi-agent/pending?limit=${MOST_LISTED}`, signal);
  inbox.dispatchEvent(new CustomEvent("change", { detail: { pending, hasMore: Boolean(more) } }));
}

/** Fetches the inbox again. A failure is ignored, as the next poll comes soon. */
export const refreshInbox = () => session.hasRole("user") && readInbox().catch(() => {});

export const isMineToDecide = (entry) => entry.kind !== "client_tool" && session.hasRole(entry.approver_role ?? "user");

/** Builds the card for a pending entry, with `context` under its heading. */
export function pendingCard(runId, entry, context) {
  const heading = t(`pending.${entry.kind}`, entry);
  if (!isMineToDecide(entry)) {
    const who =
      entry.kind === "client_tool"
        ? t("pending.byProgram")
        : t("pending.byRole", { role: t(`role.${entry.approver_role}`) });
    return notice(
      "warning",
      heading,
      context,
      who,
      h("pre", { class: "text" }, JSON.stringify(entry.arguments, null, 2)),
    );
  }
  const draft = new Draft(`pending ${runId} ${entry.id}`);

  async function decide(body) {
    try {
      await post(at(RUNS, runId, "pending", entry.id), body);
    } catch (error) {
      if (error.status !== 409) throw error;
      // The card is about to disappear, which would look as if this decision had counted.
      const refusal = notice("problem", t("pending.tooLate"), heading, t("pending.tooLateNext"));
      document.querySelector("main").firstChild.after(refusal);
      refusal.scrollIntoView({ block: "nearest" });
    } finally {
      refreshInbox();
    }
  }

  // Only the buttons decide. Enter in a field would approve, also after the feedback "No!".
  const attributes = {
    class: "card pending",
    "data-kind": entry.kind,
    "aria-label": heading,
    draft,
    buttonsOnly: entry.kind !== "question",
  };
  const head = [h("h2", {}, heading), context];
  if (entry.kind === "question") return questionForm(attributes, head, entry, decide);
  const { fields, edits } = entry.kind === "plan" ? planEditor(entry, draft) : argumentEditor(entry);
  const feedback = field(
    t("pending.feedback"),
    h("textarea", { name: "feedback", rows: 1 }),
    t("pending.feedbackHelp"),
  );
  return form(
    attributes,
    (data, { value: decision }) =>
      decide({ decision, feedback: data.get("feedback"), ...(decision === "approve" && edits()) }),
    [head, hint(t(`pending.${entry.kind}.about`)), fields, feedback],
    primary(t("pending.approve"), { value: "approve" }),
    h("button", { value: "reject", formnovalidate: true }, t("pending.reject")),
  );
}

function questionForm(attributes, head, { question, options = [] }, decide) {
  function answer(data, pressed) {
    if (pressed?.value === "decline") return decide({ decision: "reject" });
    return decide({ answer: pressed?.dataset.option ?? data.get("answer") });
  }

  const choices = options.map((option) => h("button", { "data-option": option, formnovalidate: true }, option));
  const typed = h("textarea", { name: "answer", rows: 1, required: true, "data-enter-sends": true });
  return form(
    attributes,
    answer,
    [
      head,
      longText(question),
      choices.length > 0 && h("div", { class: "actions options" }, choices),
      field(t("pending.yourAnswer"), typed),
    ],
    primary(t("pending.answer")),
    h("button", { value: "decline", formnovalidate: true }, t("pending.decline")),
  );
}

/** Returns `{fields, edits}`. Text is edited as text, and any other value as JSON. Untouched values are unchanged. */
function argumentEditor({ arguments: given = {}, parameters }) {
  const properties = parameters?.properties ?? {};
  const rows = Object.keys({ ...given, ...properties }).map((name) => {
    const isGiven = Object.hasOwn(given, name);
    const isText = isGiven ? typeof given[name] === "string" : properties[name].type === "string";
    const shown = isGiven && (isText ? given[name] : JSON.stringify(given[name], null, 2));
    const area = h(
      "textarea",
      { name: `argument ${name}`, rows: 1, class: !isText && "code", placeholder: !isGiven && t("pending.notGiven") },
      shown,
    );
    if (!isText) withRule(area, (text) => text.trim() && jsonIn(text) === undefined && t("fault.json"));
    return { name, isText, area, before: area.value };
  });

  function edits() {
    const changed = rows.filter(({ area, before }) => area.value !== before);
    const values = changed.map(({ name, isText, area }) => [name, isText ? area.value : jsonIn(area.value)]);
    return changed.length > 0 && { arguments: { ...given, ...Object.fromEntries(values) } };
  }

  return { fields: rows.map(({ name, area }) => field(name, area, properties[name]?.description)), edits };
}
