// Starting a conversation.

import { get, runStarter } from "../api.js";
import { fillOnChange, h } from "../dom.js";
import { Draft } from "../drafts.js";
import { Attachments } from "../files.js";
import { check, field, form, select, validate, withRule } from "../forms.js";
import { t } from "../language.js";
import * as options from "../options.js";
import { buttonLink, folded, hint, notice, primary, title } from "../parts.js";
import { go, link, session } from "../session.js";
import { DEFAULT_LEADER, isSpecialist } from "./agents.js";
import { demoCard } from "./demo.js";

// The fewest agents that each strategy needs.
const STRATEGIES = {
  leader: 1,
  supervisor: 2,
  debate: 2,
  consensus: 2,
  broadcast: 1,
  sequential: 1,
  relay: 2,
  auto: 1,
};

export async function askView({ signal }) {
  const paths = ["api/agents?any_kind=true", "api/multi-agent/teams", "api/models"];
  const [{ agents }, { teams }, { models }] = await Promise.all(paths.map((path) => get(path, signal)));
  if (!agents.some(isSpecialist) && !teams.length) {
    const next = buttonLink(t("agents.new"), link("agent"), "primary");
    return [title(t("ask.title")), notice("empty", t("agents.none"), t("agents.noneNext"), next)];
  }
  return [title(t("ask.title")), session.server.demo && demoCard(), askForm(agents, teams, models)];
}

function askForm(agents, teams, models) {
  const draft = new Draft("ask");
  const start = runStarter(draft);
  const specialists = agents.filter(isSpecialist);
  const attachments = new Attachments(draft);
  const question = h("textarea", { name: "message", rows: 4, required: true, "data-first": true });

  const ownTeam = specialists.length ? [["", t("ask.ownTeam")]] : [];
  const team = select({ name: "team", oninput: followTeam }, [...ownTeam, ...teams.map(({ name }) => [name, name])]);
  const member = ({ name, description }) => check(name, { name: "agent", value: name, checked: true }, description);
  const members = h("fieldset", { class: "choices" }, h("legend", {}, t("ask.agents")), specialists.map(member));
  const aboutTeam = hint();

  const strategy = select(
    { name: "strategy" },
    Object.keys(STRATEGIES).map((name) => [name, t(`strategy.${name}`)]),
  );
  const aboutStrategy = hint();
  const tuning = new options.StrategyOptions([
    ...new Set([...specialists.map(({ name }) => name), ...teams.flatMap((each) => each.agent_names)]),
  ]);
  const model = options.modelSelect(models, t("ask.ownModels"));
  const aboutKeys = h("div", { class: "outlet" });
  const approve = options.approvalCheck();
  const askUser = options.questionsCheck();
  const budget = options.budgetFields();

  const chosenTeam = () => teams.find(({ name }) => name === team.value);
  const chosenAgents = () =>
    chosenTeam()?.agent_names ?? [...members.querySelectorAll(":checked")].map(({ value }) => value);

  /** What `auto` stands for, as the server will pick it. */
  function played() {
    if (strategy.value !== "auto") return strategy.value;
    return chosenAgents().length === 1 ? "broadcast" : chosenAgents().includes("supervisor") ? "supervisor" : "debate";
  }

  // The page never unticks this box itself, as the plan would then run without approval.
  withRule(
    approve.control,
    () =>
      approve.control.checked &&
      !options.PLANNERS.includes(played()) &&
      t("fault.noPlan", { strategy: t(`strategy.${played()}`) }),
  );
  withRule(
    strategy,
    (name) => chosenAgents().length < STRATEGIES[name] && t("fault.tooFew", { count: STRATEGIES[name] }),
  );

  function followTeam() {
    strategy.value = chosenTeam()?.strategy ?? "leader";
    approve.control.checked ||= chosenTeam()?.approve_plans;
    askUser.control.checked ||= chosenTeam()?.ask_user;
  }

  /** The names of the models that the run would call. An empty one is the default. */
  function modelsUsed() {
    if (model.value) return [model.value];
    const chosen = chosenTeam() ?? {};
    const agentNamed = (name) => agents.find((agent) => agent.name === name);
    const forAll = chosen.specialist_model ?? (played() === "leader" ? null : chosen.model);
    const own = chosenAgents()
      .map(agentNamed)
      .filter((agent) => agent?.model_backed)
      .map((agent) => forAll ?? agent.model);
    return played() === "leader"
      ? [...own, chosen.model ?? agentNamed(chosen.main_agent_name ?? DEFAULT_LEADER)?.model]
      : own;
  }

  function showChoices() {
    const chosen = chosenTeam();
    members.hidden = !(aboutTeam.hidden = !chosen);
    aboutTeam.textContent = [chosen?.agent_names.join(", "), chosen?.description].filter(Boolean).join(" — ");
    aboutStrategy.textContent = t(`strategy.${strategy.value}.about`);
    tuning.show(played(), chosenAgents());
    fillOnChange(aboutKeys, modelsUsed(), () => options.keyWarning(models, modelsUsed()));
    options.capBudget(budget, chosen?.budget);
    validate(approve.control);
  }

  async function submit(data) {
    const asked = {
      message: data.get("message"),
      ...(team.value ? { team: team.value } : { agent_names: data.getAll("agent") }),
      strategy: strategy.value,
      model: model.value || null,
      specialist_model: model.value || null,
      ...tuning.values,
      ...options.conductIn(data),
      files: await attachments.ids(),
    };
    go("run", await start(asked));
  }

  followTeam();
  const fields = [
    field(t("ask.question"), question),
    h("div", { class: "attach" }, attachments.button, hint(t("files.how"))),
    attachments.element,
    teams.length > 0 && field(t("ask.team"), team),
    aboutTeam,
    members,
    h("div", { class: "row" }, field(t("ask.strategy"), strategy), field(t("ask.model"), model)),
    aboutStrategy,
    aboutKeys,
    tuning.element,
    h("div", { class: "checks" }, approve, askUser),
    folded(t("ask.budget"), budget),
    folded(t("ask.typed"), options.schemaField()),
  ];
  const element = form({ class: "card", draft, oninput: showChoices }, submit, fields, primary(t("ask.submit")));
  attachments.listenOn(element);
  // Open any section that a draft has filled in, so that no hidden option takes effect.
  for (const fold of element.querySelectorAll("details"))
    fold.open = [...fold.querySelectorAll("[name]")].some(({ value }) => value);
  showChoices();
  return element;
}
