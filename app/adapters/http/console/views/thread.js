// One agent's thread: what it was told, what it overheard, and what it said.

import { at, get } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, hint, notice, title } from "../parts.js";
import { refresh } from "../session.js";

const PAGE = 100;

export async function threadView(signal, id) {
  const path = at("api/threads", id);
  const [thread, state] = await Promise.all([get(path, signal), get(`${path}/state`, signal)]);
  const agent = thread.metadata.agent_name ?? id;
  const unseen = state.values.messages.filter((message) => !message.additional_kwargs?.hide_from_ui);
  const list = h("ol", { class: "messages" });
  const earlier = button(t("thread.earlier"), showEarlier);

  function showEarlier() {
    list.prepend(...unseen.splice(-PAGE).map((message) => bubble(message, agent)));
    earlier.hidden = !unseen.length;
  }

  showEarlier();
  const actions = h("div", { class: "actions" }, button(t("back"), () => history.back()), button(t("reload"), refresh));
  return [
    h("div", { class: "heading" }, title(t("thread.title", { agent })), actions),
    hint(t(thread.status === "busy" ? "thread.busy" : "thread.about")),
    earlier,
    list.firstChild ? list : notice("empty", t("thread.none"), t("thread.noneNext")),
  ];
}

function bubble({ type, content, name, tool_calls: calls, additional_kwargs: marks }, agent) {
  const kind = marks?.kind ? "overheard" : type;
  const speaker = { ai: agent, overheard: t(`notice.${marks?.kind}`) }[kind] ?? t(`message.${type}`, { name: name ?? "" });
  const text = typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");
  const used = (calls ?? []).map((call) => h("code", {}, `${call.name} ${JSON.stringify(call.args)}`));
  return h("li", { "data-kind": kind }, h("small", {}, speaker), h("div", { class: "text" }, text), used);
}
