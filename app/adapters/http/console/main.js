// Shows the view that the address names.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { drawHeader } from "./header.js";
import { t } from "./language.js";
import { button, buttonLink, notice, problem } from "./parts.js";
import { runView } from "./run/view.js";
import { link, refresh, session } from "./session.js";
import { agentView } from "./views/agent.js";
import { agentsView } from "./views/agents.js";
import { askView } from "./views/ask.js";
import { runsView } from "./views/runs.js";
import { signInView } from "./views/sign-in.js";
import { threadView } from "./views/thread.js";

// A view takes a signal, which is aborted when it is left, and the id from the address. It gives its elements.
const VIEWS = new Map([
  ["", askView],
  ["runs", runsView],
  ["run", runView],
  ["thread", threadView],
  ["agents", agentsView],
  ["agent", agentView],
]);

const main = document.querySelector("main");
let leaving = new AbortController();

async function content(name, id, signal) {
  session.server ??= await get("console/settings.json", signal);
  if (session.token) session.caller ??= await get("api/v1/auth/me", signal);
  drawHeader(name);
  if (!session.caller) return signInView();
  if (VIEWS.has(name)) return VIEWS.get(name)(signal, decodeURIComponent(id));
  return notice("empty", t("problem.404"), buttonLink(t("nav.ask"), link(), "primary"));
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, name = "", id = ""] = location.hash.split("/");
  drawHeader(name);
  fill(main, h("p", { class: "loading", role: "status" }, t("loading")));
  const shown = await content(name, id, signal).catch(
    (error) => signal.aborted || problem(error, h("div", { class: "actions" }, button(t("retry"), refresh))),
  );
  if (signal.aborted) return;
  fill(main, shown).className = session.caller ? `view-${name || "ask"}` : "view-sign-in";
  const heading = main.querySelector("h1");
  document.title = [heading?.textContent.slice(0, 60), "Muster"].filter(Boolean).join(" · ");
  (main.querySelector("[data-first]") ?? heading)?.focus({ preventScroll: true });
}

addEventListener("hashchange", show);
show();
