// Spending by day, as a chart and as tables. An operator sees everyone's.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { field, select } from "../forms.js";
import { cost, language, listOf, number, t } from "../language.js";
import { folded, hint, notice, title } from "../parts.js";
import { session } from "../session.js";

const DAY = 86_400_000;
const MEASURES = { total_tokens: number, cost: (amount) => (amount ? cost(amount) : "—"), calls: number };

export async function usageView({ signal }) {
  const { since, until, usage } = await get("api/usage", signal);
  if (!usage.length) return [title(t("nav.usage")), notice("empty", t("usage.none"))];
  const length = (Date.parse(until) - Date.parse(since)) / DAY + 1;
  const days = Array.from({ length }, (_, at) => new Date(Date.parse(since) + at * DAY).toISOString().slice(0, 10));
  const callers = [...new Set(usage.map((row) => row.caller))].sort();
  const isPriced = usage.some((row) => row.cost);
  const measure = select(
    {},
    Object.keys(MEASURES).map((name) => [name, t(`usage.${name}`)]),
    isPriced ? "cost" : "total_tokens",
  );
  const caller = select({}, [["", t("usage.everyone")], ...callers.map((name) => [name, name])]);
  const report = h("div", { class: "stack" });

  function draw() {
    const rows = usage.filter((row) => !caller.value || row.caller === caller.value);
    const unpriced = [...new Set(rows.filter((row) => row.total_tokens && !row.cost).map((row) => row.model))];
    fill(
      report,
      unpriced.length > 0 && notice("info", t("usage.unpriced", { names: listOf(unpriced) })),
      h("section", { class: "card" }, chart(days, rows, measure.value), folded(t("usage.byDay"), table(rows, "day"))),
      h("section", { class: "card" }, h("h2", {}, t("usage.byModel")), table(rows, "model")),
    );
  }

  draw();
  const controls = [
    field(t("usage.measure"), measure),
    session.hasRole("operator") && field(t("usage.caller"), caller),
  ];
  return [
    title(t("nav.usage")),
    hint(t("usage.about", { days: length })),
    h("div", { class: "row halves", oninput: draw }, controls),
    report,
  ];
}

const sum = (rows, measure) => rows.reduce((total, row) => total + row[measure], 0);
const dayName = (day) =>
  new Date(day).toLocaleDateString(language, { month: "short", day: "numeric", timeZone: "UTC" });

function chart(days, rows, measure) {
  const format = MEASURES[measure];
  const amounts = days.map((day) =>
    sum(
      rows.filter((row) => row.day === day),
      measure,
    ),
  );
  const most = Math.max(...amounts);
  const bar = (amount, at) =>
    h(
      "span",
      { title: `${dayName(days[at])}: ${format(amount)}` },
      amount > 0 && h("span", { class: "column", vars: { height: amount / most } }),
    );
  const caption = t("usage.total", { measure: t(`usage.${measure}`), total: format(sum(rows, measure)) });
  return [
    h("h2", {}, caption),
    h(
      "div",
      { class: "chart", role: "img", "aria-label": t("usage.chart", { caption }) },
      h("small", { class: "scale" }, h("span", {}, format(most)), h("span", {}, "0")),
      h("div", { class: "columns" }, amounts.map(bar)),
      h(
        "small",
        { class: "axis" },
        [0, days.length >> 1, -1].map((at) => h("span", {}, dayName(days.at(at)))),
      ),
    ),
  ];
}

function table(rows, by) {
  const measures = Object.entries(MEASURES);
  const line = ([name, group]) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, by === "day" ? dayName(name) : name),
      measures.map(([measure, format]) => h("td", {}, format(sum(group, measure)))),
    );
  const head = [by, ...Object.keys(MEASURES)].map((name) => h("th", { scope: "col" }, t(`usage.${name}`)));
  return h(
    "table",
    { class: "numbers" },
    h("thead", {}, h("tr", {}, head)),
    h("tbody", {}, [...Map.groupBy(rows, (row) => row[by])].map(line)),
  );
}
