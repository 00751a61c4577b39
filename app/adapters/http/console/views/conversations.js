// The list of conversations, newest first. Back leads to the place where it was left.

import { CONVERSATIONS, get } from "../api.js";
import { fill, h } from "../dom.js";
import { guarded, select } from "../forms.js";
import { moment, t } from "../language.js";
import { button, buttonLink, notice, pill, statusOf, title } from "../parts.js";
import { problem } from "../problems.js";
import { link } from "../session.js";

const STATUSES = ["running", "waiting", "succeeded", "failed", "cancelled"];
const TYPING_PAUSE = 250;

// The list does not know for whom a run waits.
const listed = (status) => (status === "waiting" ? "paused" : status);

export async function conversationsView({ query, signal, shown }) {
  const list = h("ul", { class: "list", onclick: (event) => keepPlace(event.target.closest("a")) });
  const outlet = h("div", { class: "outlet" });
  const empty = h("div", { role: "status" });
  const more = button(
    t("conversations.more"),
    guarded(outlet, async () => (await load(signal))?.focus()),
  );
  const words = h("input", {
    type: "search",
    "aria-label": t("conversations.search"),
    placeholder: t("conversations.search"),
    maxlength: 200,
    value: query.get("q"),
  });
  const statuses = [["", t("conversations.all")], ...STATUSES.map((each) => [each, t(`status.${listed(each)}`)])];
  const status = select({ "aria-label": t("conversations.filter") }, statuses, query.get("status"));
  const filter = () =>
    new URLSearchParams(Object.entries({ q: words.value.trim(), status: status.value }).filter(([, value]) => value));
  let searching = new AbortController();
  let cursor;
  let timer;

  /** Adds the next page or, with `anew`, shows the first. Gives the link of its first row. */
  async function load(until, { anew = false } = {}) {
    const page = await get(
      `${CONVERSATIONS}?${filter()}${anew ? "" : `&cursor=${cursor}`}`,
      AbortSignal.any([until, searching.signal]),
    );
    const rows = page.conversations.map(row);
    if (anew) fill(list);
    list.append(...rows);
    list.hidden = !list.firstChild;
    more.hidden = !(cursor = page.next_cursor);
    fill(empty, list.hidden && nothingFound(filter().size > 0));
    return rows[0]?.firstChild;
  }

  function search(event) {
    clearTimeout(timer);
    if (event.isComposing) return;
    timer = setTimeout(() => {
      if (signal.aborted) return;
      searching.abort();
      searching = new AbortController();
      history.replaceState(null, "", `${link("conversations")}?${filter()}`);
      fill(outlet);
      load(signal, { anew: true }).catch((error) => error.name === "AbortError" || fill(outlet, problem(error)));
    }, TYPING_PAUSE);
  }

  function keepPlace(left) {
    if (left) history.replaceState({ rows: list.children.length, top: scrollY, href: left.hash }, "");
  }

  const place = history.state ?? {};
  await load(signal, { anew: true });
  while (cursor && list.children.length < place.rows) await load(signal);
  shown.then(() => {
    [...list.querySelectorAll("a")].find(({ hash }) => hash === place.href)?.focus({ preventScroll: true });
    scrollTo(0, place.top ?? 0);
  });
  const controls = h("search", { oninput: search, oncompositionend: search }, words, status);
  return [title(t("nav.conversations")), controls, list, empty, outlet, more];
}

function nothingFound(isFiltered) {
  if (isFiltered) return notice("empty", t("conversations.noMatch"));
  return notice(
    "empty",
    t("conversations.none"),
    t("conversations.noneNext"),
    buttonLink(t("nav.ask"), link(), "primary"),
  );
}

function row({ conversation_id: id, message, runs, last_run: last }) {
  const about = [
    moment(last.created_at),
    last.team,
    t(`strategy.${last.strategy}`),
    runs > 1 && t("conversations.runs", { runs }),
  ];
  const text = h("span", {}, h("span", { class: "line" }, message), h("small", {}, about.filter(Boolean).join(" · ")));
  return h("li", {}, h("a", { href: link("conversation", id) }, text, pill(listed(statusOf(last)))));
}
