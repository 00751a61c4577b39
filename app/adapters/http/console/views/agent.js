// Creating an agent, or editing one.

import { at, call, get, post } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { button, buttonLink, check, field, form, guarded, notice, primary, select, title } from "../parts.js";
import { go, link, session } from "../session.js";

const NEW = { description: "", soul: "", model: null, skills: [], tools: [], editable: true };

export async function agentView(signal, name) {
  const path = at("api/agents", name);
  const mayWrite = session.caller.role !== "readonly";
  const [agent, { models }, { skills }] = await Promise.all([
    name ? get(path, signal) : NEW,
    get("api/models", signal),
    get("api/skills", signal),
  ]);
  const editable = agent.editable && mayWrite;
  const { servers } = editable ? await get("api/tools", signal) : { servers: [] };
  const tools = servers.flatMap(({ name, description, error, tools }) => [
    { name, description: error ?? t("agent.allTools", { about: description }) },
    ...tools,
  ]);
  const modelNames = new Set([...models.map((model) => model.name), agent.model].filter(Boolean));
  const modelOptions = [["", t("agent.defaultModel")], ...[...modelNames].map((each) => [each, each])];

  async function save(data) {
    const body = { ...Object.fromEntries(data), skills: data.getAll("skills"), tools: data.getAll("tools") };
    await (name ? call("PUT", path, { body }) : post("api/agents", { ...body, shared: data.has("shared") }));
    go("agents");
  }

  const outlet = h("div", { class: "outlet" });
  const remove = guarded(outlet, async () => {
    if (!confirm(t("agent.confirm", { name }))) return;
    await call("DELETE", path);
    go("agents");
  });
  const fields = h(
    "fieldset",
    { disabled: !editable },
    !name && field(t("agent.name"), h("input", { name: "name", required: true, "data-first": true }), t("agent.nameHelp")),
    field(t("agent.description"), h("input", { name: "description", value: agent.description }), t("agent.duties")),
    field(t("agent.soul"), h("textarea", { name: "soul", rows: 7 }, agent.soul)),
    field(t("ask.model"), select({ name: "model" }, modelOptions, agent.model ?? "")),
    choices("skills", skills.filter((skill) => skill.name !== "agent_orchestration"), agent.skills),
    choices("tools", tools, agent.tools),
    !name && session.caller.role === "admin" && check(t("agent.share"), { name: "shared" }),
  );
  const buttons = [
    editable && primary(t(name ? "agent.save" : "agent.create")),
    buttonLink(t("back"), link("agents")),
    editable && name && button(t("delete"), remove, { class: "danger" }),
  ];
  return [
    title(name || t("agents.new")),
    !editable && notice("info", t("agent.fixed"), t("agent.fixedNext")),
    form({ class: "card" }, save, fields, buttons),
    outlet,
  ];
}

/** What the agent has is listed also where it is not on offer, so that saving does not drop it. */
function choices(name, offered, chosen) {
  const kept = chosen.filter((each) => !offered.some((choice) => choice.name === each)).map((name) => ({ name }));
  const boxes = [...offered, ...kept].map((choice) =>
    check(choice.name, { name, value: choice.name, checked: chosen.includes(choice.name) }, choice.description),
  );
  return boxes.length > 0 && h("fieldset", { class: "choices" }, h("legend", {}, t(`agent.${name}`)), boxes);
}
