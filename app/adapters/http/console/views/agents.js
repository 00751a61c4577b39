// The list of agents.

import { get } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { buttonLink, notice, title } from "../parts.js";
import { link, session } from "../session.js";

export const DEFAULT_LEADER = "main-agent";
export const LEADERS_SKILL = "agent_orchestration";

export const isSpecialist = (agent) => agent.name !== DEFAULT_LEADER && !agent.skills.includes(LEADERS_SKILL);

export async function agentsView({ signal }) {
  const { agents } = await get("api/agents", signal);
  const create = session.hasRole("user") && buttonLink(t("agents.new"), link("agent"), "primary");
  return [
    h("div", { class: "heading" }, title(t("nav.agents")), create),
    !session.hasRole("user") && notice("info", t("agents.readonly"), t("agents.readonlyNext")),
    agents.length
      ? h("ul", { class: "list" }, agents.map(row))
      : notice("empty", t("agents.none"), t("agents.noneNext")),
  ];
}

function row(agent) {
  const about = [agent.description, agent.model, ...agent.tools].filter(Boolean).join(" · ");
  const text = h("span", {}, h("span", { class: "line" }, agent.name), h("small", {}, about));
  const kind = !isSpecialist(agent) ? "agents.leader" : agent.shared ? "agents.shared" : "agents.own";
  return h("li", {}, h("a", { href: link("agent", agent.name) }, text, h("span", { class: "pill" }, t(kind))));
}
