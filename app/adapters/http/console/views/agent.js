// Creating an agent, or editing one.

import { at, call, get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { Draft } from "../drafts.js";
import { check, field, form, guarded, withRule } from "../forms.js";
import { t } from "../language.js";
import { modelSelect } from "../options.js";
import { button, buttonLink, hint, notice, primary, title } from "../parts.js";
import { problem } from "../problems.js";
import { go, link, refresh, session } from "../session.js";
import { DEFAULT_LEADER, LEADERS_SKILL, agentsView, isSpecialist } from "./agents.js";

const NEW = { description: "", soul: "", model: null, skills: [], tools: [], editable: true };
const NAME = /^[\p{L}\p{N}][\p{L}\p{M}\p{N}._-]{0,63}$/u;

export async function agentView({ id: name, signal }) {
  const mayWrite = session.hasRole("user");
  if (!name && !mayWrite) return agentsView({ signal });
  const path = at("api/agents", name);
  const [agent, { models }, { skills }] = await Promise.all([
    name ? get(path, signal) : NEW,
    get("api/models", signal),
    get("api/skills", signal),
  ]);
  const editable = agent.editable && mayWrite;
  const leads = !isSpecialist(agent);
  const draft = editable ? new Draft(`agent ${name}`, agent) : undefined;
  const tools = h("div", { class: "stack" }, choices("tools", [], agent.tools));
  const goneModel = agent.model && !models.some((model) => model.name === agent.model) ? [{ name: agent.model }] : [];

  async function save(data) {
    const skills = [...data.getAll("skills"), ...(leads ? [LEADERS_SKILL] : [])];
    const body = {
      ...Object.fromEntries(data),
      skills,
      tools: data.getAll("tools"),
      write_files: data.has("write_files"),
    };
    await (name ? call("PUT", path, { body }) : post("api/agents", { ...body, shared: data.has("shared") }));
    go("agents");
  }

  const outlet = h("div", { class: "outlet" });
  const remove = guarded(outlet, async () => {
    if (!confirm(t("agent.confirm", { name }))) return;
    await call("DELETE", path);
    draft.clear();
    go("agents");
  });
  const newName = withRule(h("input", { name: "name", required: true, "data-first": true }), faultInName);
  const isOptional = (skill) => skill !== LEADERS_SKILL;
  const fields = h(
    "fieldset",
    { disabled: !editable },
    !name && field(t("agent.name"), newName, t("agent.nameHelp")),
    field(
      t("agent.description"),
      h("textarea", { name: "description", rows: 2 }, agent.description),
      t("agent.duties"),
    ),
    field(t("agent.soul"), h("textarea", { name: "soul", rows: 7 }, agent.soul)),
    field(t("ask.model"), modelSelect([...models, ...goneModel], t("agent.defaultModel"), agent.model ?? "")),
    leads && hint(t("agent.leads")),
    choices(
      "skills",
      skills.filter((skill) => isOptional(skill.name)),
      agent.skills.filter(isOptional),
    ),
    tools,
    check(t("agent.writeFiles"), { name: "write_files", checked: agent.write_files }),
    !name && session.hasRole("admin") && check(t("agent.share"), { name: "shared" }),
  );
  const buttons = [
    editable && primary(t(name ? "agent.save" : "agent.create")),
    buttonLink(t("back"), link("agents")),
    editable && name && button(t("delete"), remove, { class: "danger" }),
  ];
  const element = form({ class: "card", draft }, save, fields, buttons);

  // The tools are added later, as a tool server that is down is reported only after its whole timeout.
  function offer({ servers }) {
    const whole = ({ name, description: about, error }) => ({
      name,
      description: t(error ? "agent.toolsDown" : "agent.allTools", { about }),
    });
    fill(
      tools,
      choices(
        "tools",
        servers.flatMap((server) => [whole(server), ...server.tools]),
        agent.tools,
      ),
    );
    draft.restore(element);
  }

  if (editable) get("api/tools", signal).then(offer, (error) => signal.aborted || tools.append(problem(error)));
  const discard = button(t("agent.discard"), () => refresh(draft.clear()));
  return [
    title(name || t("agents.new")),
    !editable && notice("info", t("agent.fixed"), mayWrite && t("agent.fixedNext")),
    editable && !draft.isEmpty && notice("warning", t("agent.draft"), t("agent.draftNext"), discard),
    element,
    outlet,
  ];
}

function faultInName(typed) {
  const name = typed.trim().normalize("NFKC").toLowerCase();
  return name === DEFAULT_LEADER ? t("fault.leadersName", { name }) : !NAME.test(name) && t("fault.name");
}

/** Builds checkboxes. The agent's current choices are listed even if not on offer, so that saving keeps them. */
function choices(name, offered, chosen) {
  const kept = chosen.filter((each) => !offered.some((choice) => choice.name === each)).map((name) => ({ name }));
  const boxes = [...offered, ...kept].map((choice) =>
    check(choice.name, { name, value: choice.name, checked: chosen.includes(choice.name) }, choice.description),
  );
  return boxes.length > 0 && h("fieldset", { class: "choices" }, h("legend", {}, t(`agent.${name}`)), boxes);
}
