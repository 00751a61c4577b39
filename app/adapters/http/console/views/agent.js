// Creating an agent, or editing one.

import { at, call, get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { draft, restore } from "../drafts.js";
import { t } from "../language.js";
import { button, buttonLink, check, field, form, guarded, notice, primary, problem, select, title } from "../parts.js";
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
  const kept = editable ? draft(`agent ${name}`) : new Map();
  const tools = h("div", { class: "stack" }, choices("tools", [], agent.tools));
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
    tools,
    !name && session.caller.role === "admin" && check(t("agent.share"), { name: "shared" }),
  );
  const buttons = [
    editable && primary(t(name ? "agent.save" : "agent.create")),
    buttonLink(t("back"), link("agents")),
    editable && name && button(t("delete"), remove, { class: "danger" }),
  ];
  const element = form({ class: "card", kept }, save, fields, buttons);

  // Later, as a tool server that does not answer takes its whole timeout to say so.
  function offer({ servers }) {
    const whole = ({ name, description: about, error }) => ({ name, description: error ?? t("agent.allTools", { about }) });
    fill(tools, choices("tools", servers.flatMap((server) => [whole(server), ...server.tools]), agent.tools));
    restore(element, kept);
  }

  if (editable) get("api/tools", signal).then(offer, (error) => signal.aborted || tools.append(problem(error)));
  return [
    title(name || t("agents.new")),
    !editable && notice("info", t("agent.fixed"), t("agent.fixedNext")),
    element,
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
