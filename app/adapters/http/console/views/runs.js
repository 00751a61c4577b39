// Past runs, newest first.

import { RUNS, get } from "../api.js";
import { h } from "../dom.js";
import { moment, t } from "../language.js";
import { button, buttonLink, guarded, notice, pill, select, title } from "../parts.js";
import { go, link } from "../session.js";

const STATUSES = ["running", "waiting", "succeeded", "failed", "cancelled"];

export async function runsView(signal, status) {
  const list = h("ul", { class: "list" });
  const outlet = h("div", { class: "outlet" });
  const more = button(t("runs.more"), guarded(outlet, load));
  const query = new URLSearchParams(status ? { status } : {});

  async function load() {
    const page = await get(`${RUNS}?${query}`, signal);
    list.append(...page.runs.map(row));
    query.set("cursor", page.next_cursor);
    more.hidden = !page.next_cursor;
  }

  await load();
  const options = [["", t("runs.all")], ...STATUSES.map((each) => [each, t(`status.${each}`)])];
  const onchange = (event) => go("runs", event.target.value);
  const filter = select({ "aria-label": t("runs.filter"), "data-first": Boolean(status), onchange }, options, status);
  const none = notice("empty", t("runs.none"), t("runs.noneNext"), buttonLink(t("nav.ask"), link(), "primary"));
  return [h("div", { class: "heading" }, title(t("nav.runs")), filter), list.firstChild ? list : none, outlet, more];
}

function row(run) {
  const about = [moment(run.created_at), run.team, t(`strategy.${run.strategy}`)].filter(Boolean).join(" · ");
  const text = h("span", {}, h("span", { class: "line" }, run.message), h("small", {}, about));
  return h("li", {}, h("a", { href: link("run", run.run_id) }, text, pill(run.status)));
}
