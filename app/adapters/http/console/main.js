// Shows the view that the address names.

import { get } from "./api.js";
import { conversationView, runView } from "./conversation/view.js";
import { every, fill, h } from "./dom.js";
import { drawHeader } from "./header.js";
import { t } from "./language.js";
import { button, buttonLink, loading, notice, title } from "./parts.js";
import { refreshInbox } from "./pending.js";
import { problem } from "./problems.js";
import { link, refresh, session } from "./session.js";
import { agentView } from "./views/agent.js";
import { agentsView } from "./views/agents.js";
import { askView } from "./views/ask.js";
import { conversationsView } from "./views/conversations.js";
import { inboxView } from "./views/inbox.js";
import { signInView } from "./views/sign-in.js";
import { threadView } from "./views/thread.js";
import { usageView } from "./views/usage.js";

const INBOX_INTERVAL = 10_000;
// A view returns its elements. It takes `id` and `query` from the address, a `signal` that is aborted when it is left,
// and `shown`, a promise that resolves once its elements are on the page.
const VIEWS = new Map([
  ["", askView],
  ["conversations", conversationsView],
  ["runs", conversationsView],
  ["conversation", conversationView],
  ["run", runView],
  ["thread", threadView],
  ["inbox", inboxView],
  ["usage", usageView],
  ["agents", agentsView],
  ["agent", agentView],
]);

const main = document.querySelector("main");
let leaving = new AbortController();

async function content(name, place) {
  const { signal } = place;
  session.server ??= await get("console/settings.json", signal);
  if (session.token) session.caller ??= await get("api/v1/auth/me", signal);
  drawHeader(name);
  if (!session.caller) return signInView();
  refreshInbox();
  every(INBOX_INTERVAL, signal, () => document.hidden || refreshInbox());
  if (!session.hasRole("user") && !name.startsWith("agent")) return agentsView(place);
  if (VIEWS.has(name)) return VIEWS.get(name)({ ...place, id: decodeURIComponent(place.id) });
  return [title(t("problem.title")), notice("empty", t("problem.404"), buttonLink(t("nav.ask"), link(), "primary"))];
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [path, search] = location.hash.split("?");
  const [, name = "", id = ""] = path.split("/");
  const { promise: shown, resolve } = Promise.withResolvers();
  drawHeader(name);
  fill(main, loading());
  const retry = h("div", { class: "actions" }, button(t("retry"), refresh));
  const elements = await content(name, { id, query: new URLSearchParams(search), signal, shown }).catch(
    (error) => signal.aborted || [title(t("problem.title")), problem(error, error.status !== 404 && retry)],
  );
  if (signal.aborted) return;
  fill(main, elements).className = session.caller ? `view-${name || "ask"}` : "view-sign-in";
  const heading = main.querySelector("h1");
  document.title = `${(heading.dataset.title ?? heading.textContent).slice(0, 60)} · Muster`;
  (main.querySelector("[data-first]") ?? heading).focus({ preventScroll: true });
  resolve();
}

// A view's content comes too late for the browser to scroll back to its place.
history.scrollRestoration = "manual";
addEventListener("hashchange", show);
show();
