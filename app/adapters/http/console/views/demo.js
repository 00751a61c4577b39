// The demo's tours, each one click, on a server started with --demo.

import { get, post, runStarter } from "../api.js";
import { h } from "../dom.js";
import { guarded } from "../forms.js";
import { t } from "../language.js";
import { button, hint, primary } from "../parts.js";
import { go, session } from "../session.js";
import { isSpecialist } from "./agents.js";

const STRATEGIES = ["supervisor", "debate", "consensus", "broadcast", "sequential", "relay"];
const CLERK = "demo-clerk";
const SALES = "day,loaves\nFriday,180\nSaturday,260\nSunday,210\n";

/** `isLasting` says whether a login that the demo makes should be kept on the device. */
export function demoCard(isLasting) {
  const outlet = h("div", { class: "outlet" });
  const start = runStarter();

  /** `requestFor` takes the names of the specialists, and gives what this tour adds to the request. */
  function tour(requestFor) {
    return guarded(outlet, async () => {
      if (!session.token)
        session.begin((await post("api/v1/auth/login/username", { username: "demo" })).access_token, isLasting());
      const names = (await get("api/agents")).agents
        .filter(isSpecialist)
        .map(({ name }) => name)
        .filter((name) => name !== CLERK);
      go("run", await start({ message: t("demo.question"), agent_names: names, ...(await requestFor(names)) }));
    });
  }

  const strategies = STRATEGIES.map((strategy) =>
    button(
      t(`strategy.${strategy}`),
      tour(() => ({ strategy })),
    ),
  );
  return h(
    "section",
    { class: "card demo" },
    h("div", {}, h("h2", {}, t("demo.title")), hint(t("demo.about"))),
    h(
      "div",
      { class: "actions" },
      primary(t("demo.run"), { onclick: tour(() => ({})) }),
      button(t("demo.people"), tour(withPeople)),
    ),
    h(
      "div",
      { class: "actions", role: "group", "aria-label": t("demo.strategies") },
      hint(t("demo.strategies")),
      strategies,
    ),
    outlet,
  );
}

/** A file goes in, the leader asks a question, and a clerk writes a report and wants to mail it. */
async function withPeople([reader]) {
  const clerk = { name: CLERK, description: t("demo.clerk"), tools: ["demo-mail"], write_files: true };
  await post("api/agents", clerk).catch((error) => error.status === 409 || Promise.reject(error));
  const upload = new FormData();
  upload.append("file", new File([SALES], "sales.csv"));
  return {
    agent_names: [reader, CLERK].filter(Boolean),
    ask_user: true,
    files: [(await post("api/files", upload)).id],
  };
}
