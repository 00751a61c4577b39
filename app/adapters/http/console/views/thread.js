// One agent's thread: what it was told, what it overheard, and what it said.

import { at, get } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, folded, hint, longText, notice, title } from "../parts.js";
import { refresh } from "../session.js";

const PAGE = 100;
const FOR_MODELS = ["briefing", "system", "file"];

export async function threadView({ id, signal }) {
  const path = at("api/threads", id);
  const [thread, state] = await Promise.all([get(path, signal), get(`${path}/state`, signal)]);
  const agent = thread.metadata.agent_name ?? id;
  const unseen = state.values.messages.filter((message) => !message.additional_kwargs?.hide_from_ui);
  const list = h("ol", { class: "messages" });
  const earlier = button(t("thread.earlier"), showEarlier);

  function showEarlier() {
    list.prepend(...unseen.splice(-PAGE).map((message) => bubble(message, thread.metadata, agent)));
    if (earlier === document.activeElement) list.firstChild.focus();
    earlier.hidden = !unseen.length;
  }

  showEarlier();
  const actions = h(
    "div",
    { class: "actions" },
    button(t("back"), () => history.back()),
    button(t("reload"), refresh),
  );
  return [
    h("div", { class: "heading" }, title(t("thread.title", { agent })), actions),
    hint(t(thread.status === "busy" ? "thread.busy" : "thread.about")),
    earlier,
    list.firstChild ? list : notice("empty", t("thread.none"), t("thread.noneNext")),
  ];
}

function bubble({ type, content, name, tool_calls: calls, additional_kwargs: marks }, { team_role: role }, agent) {
  // In a specialist's thread, a message of the type `human` comes from the leader.
  const kind = marks?.kind ?? (type === "human" && role === "specialist" ? "task" : type);
  const speaker = type === "ai" ? agent : t(`message.${kind}`, { name: name ?? "" });
  const text = typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");
  const used = (calls ?? []).map((call) => h("code", {}, `${call.name} ${JSON.stringify(call.args)}`));
  const body = FOR_MODELS.includes(kind)
    ? folded(speaker, longText(text))
    : [h("small", {}, speaker), longText(text), used];
  return h("li", { "data-kind": kind, class: marks?.kind && "from-server", tabindex: -1 }, body);
}
