// One click that runs a job, on a server started with --demo.

import { get, post, runStarter } from "../api.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { guarded, hint, primary } from "../parts.js";
import { go, session } from "../session.js";
import { isSpecialist } from "./agents.js";

export function demoCard() {
  const outlet = h("div", { class: "outlet" });
  const start = runStarter();
  const onclick = guarded(outlet, async () => {
    if (!session.token) session.begin((await post("api/v1/auth/login/username", { username: "demo" })).access_token);
    const names = (await get("api/agents")).agents.filter(isSpecialist).map((agent) => agent.name);
    go("run", await start({ message: t("demo.question"), agent_names: names }));
  });
  const text = h("div", {}, h("h2", {}, t("demo.title")), hint(t("demo.about")));
  return h("section", { class: "card demo" }, text, primary(t("demo.run"), { onclick }), outlet);
}
