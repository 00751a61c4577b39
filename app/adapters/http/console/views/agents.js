// The list of agents.

import { get } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { buttonLink, notice, title } from "../parts.js";
import { link, session } from "../session.js";

export const isSpecialist = (agent) => !agent.skills.includes("agent_orchestration");

export async function agentsView(signal) {
  const { agents } = await get("api/agents", signal);
  const create = session.caller.role !== "readonly" && buttonLink(t("agents.new"), link("agent"), "primary");
  return [
    h("div", { class: "heading" }, title(t("nav.agents")), create),
    agents.length ? h("ul", { class: "list" }, agents.map(row)) : notice("empty", t("agents.none"), t("agents.noneNext")),
  ];
}

function row(agent) {
  const about = [agent.description, agent.model, ...agent.tools].filter(Boolean).join(" · ");
  const text = h("span", {}, h("span", { class: "line" }, agent.name), h("small", {}, about));
  const kind = !isSpecialist(agent) ? "agents.leader" : agent.shared ? "agents.shared" : "agents.own";
  return h("li", {}, h("a", { href: link("agent", agent.name) }, text, h("span", { class: "pill" }, t(kind))));
}
