// Starting a run.

import { get, runStarter } from "../api.js";
import { h } from "../dom.js";
import { draft } from "../drafts.js";
import { t } from "../language.js";
import { buttonLink, check, field, form, hint, notice, primary, select, title } from "../parts.js";
import { go, link, session } from "../session.js";
import { isSpecialist } from "./agents.js";
import { demoCard } from "./demo.js";

const STRATEGIES = ["leader", "supervisor", "debate", "consensus", "broadcast", "sequential", "relay", "auto"];
const PLANNERS = ["leader", "supervisor"];
const LIMITS = ["max_calls", "max_tokens", "max_cost", "max_seconds"];

export async function askView(signal) {
  if (session.caller.role === "readonly") {
    return notice("empty", t("ask.readonly"), t("ask.readonlyNext"), buttonLink(t("nav.agents"), link("agents")));
  }
  const paths = ["api/agents?any_kind=true", "api/multi-agent/teams", "api/models"];
  const [{ agents }, { teams }, { models }] = await Promise.all(paths.map((path) => get(path, signal)));
  const specialists = agents.filter(isSpecialist);
  if (!specialists.length && !teams.length) {
    const next = buttonLink(t("agents.new"), link("agent"), "primary");
    return [title(t("ask.title")), notice("empty", t("agents.none"), t("agents.noneNext"), next)];
  }
  return [title(t("ask.title")), session.server.demo && demoCard(), askForm(specialists, teams, models)];
}

function askForm(specialists, teams, models) {
  const start = runStarter();
  const question = h("textarea", { name: "message", rows: 4, required: true, "data-first": true });

  const names = (list) => list.map(({ name }) => [name, name]);
  const team = select({ name: "team", onchange: followTeam }, [["", t("ask.ownTeam")], ...names(teams)]);
  const member = ({ name, description }) => check(name, { name: "agent", value: name, checked: true }, description);
  const members = h("fieldset", { class: "choices" }, h("legend", {}, t("ask.agents")), specialists.map(member));
  const aboutTeam = h("p", { class: "hint", hidden: true });

  const labelled = STRATEGIES.map((name) => [name, t(`strategy.${name}`)]);
  const strategy = select({ name: "strategy" }, labelled);
  const aboutStrategy = hint();
  const approve = check(t("ask.approve"), { name: "approve" });
  const model = select({ name: "model" }, [["", t("ask.ownModels")], ...names(models)]);
  const limit = (name) => {
    const range = name === "max_cost" ? { min: 0, step: "any" } : { min: 1 };
    return field(t(`budget.${name}`), h("input", { name, type: "number", placeholder: t("budget.none"), ...range }));
  };

  const chosenTeam = () => teams.find(({ name }) => name === team.value);

  function followTeam() {
    strategy.value = chosenTeam()?.strategy ?? "leader";
    approve.control.checked = chosenTeam()?.approve_plans;
  }

  function showChoices() {
    const chosen = chosenTeam();
    members.hidden = !(aboutTeam.hidden = !chosen);
    aboutTeam.textContent = [chosen?.agent_names.join(", "), chosen?.description].filter(Boolean).join(" — ");
    aboutStrategy.textContent = t(`strategy.${strategy.value}.about`);
    approve.control.disabled = !PLANNERS.includes(strategy.value) && !chosen?.approve_plans;
    // Under most strategies the server would take no agents for all of them.
    const isEmpty = !chosen && !members.querySelector(":checked");
    members.querySelector("input")?.setCustomValidity(isEmpty ? t("ask.pickOne") : "");
  }

  async function submit(data) {
    const asked = {
      message: data.get("message"),
      ...(team.value ? { team: team.value } : { agent_names: data.getAll("agent") }),
      strategy: strategy.value,
      model: model.value || null,
      specialist_model: model.value || null,
      approve_plans: data.has("approve"),
      budget: Object.fromEntries(LIMITS.filter((name) => data.get(name)).map((name) => [name, +data.get(name)])),
    };
    go("run", await start(asked));
  }

  if (!specialists.length) team.options[0].remove();
  followTeam();
  const fields = [
    field(t("ask.question"), question),
    teams.length > 0 && field(t("ask.team"), team),
    aboutTeam,
    members,
    h("div", { class: "row" }, field(t("ask.strategy"), strategy), field(t("ask.model"), model)),
    aboutStrategy,
    approve,
    h("details", {}, h("summary", {}, t("ask.budget")), h("div", { class: "row" }, LIMITS.map(limit))),
  ];
  const attributes = { class: "card", kept: draft("ask"), onchange: showChoices };
  const element = form(attributes, submit, fields, primary(t("ask.submit")));
  showChoices();
  return element;
}
