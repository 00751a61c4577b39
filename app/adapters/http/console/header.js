// The bar at the top: the way to each view that the role may use, the language, the theme, and signing out.

import { fill, h } from "./dom.js";
import { language, number, switchLanguage, t } from "./language.js";
import { button } from "./parts.js";
import { inbox, isMineToDecide } from "./pending.js";
import { link, prefer, preference, refresh, session } from "./session.js";

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
// Each tab has its label, the role that it needs, and the views that belong under it.
const TABS = [
  ["nav.ask", "user", ""],
  ["nav.conversations", "user", "conversations", "conversation", "runs", "run", "thread"],
  ["nav.inbox", "user", "inbox"],
  ["nav.agents", "readonly", "agents", "agent"],
  ["nav.usage", "user", "usage"],
];

const theme = () => preference("theme") ?? (prefersDark.matches ? "dark" : "light");
const otherTheme = () => (theme() === "dark" ? "light" : "dark");

const themeButton = button("", () => showTheme(prefer("theme", otherTheme())));
prefersDark.addEventListener("change", showTheme);

const count = h("span", { class: "count" });
inbox.addEventListener("change", ({ detail: { pending, hasMore } }) => {
  const waiting = pending.filter(isMineToDecide).length;
  fill(count, waiting && `${number(waiting)}${hasMore ? "+" : ""}`);
});

function showTheme() {
  root.dataset.theme = theme();
  themeButton.textContent = t(`theme.${otherTheme()}`);
}

export function drawHeader(view) {
  const { caller } = session;
  const tab = ([label, role, ...views]) =>
    session.hasRole(role) &&
    h(
      "a",
      { href: link(views[0]), "aria-current": views.includes(view) && "page" },
      t(label),
      views[0] === "inbox" && count,
    );
  root.lang = language;
  showTheme();
  if (!caller) fill(count);
  fill(
    document.querySelector("header"),
    h("a", { class: "brand", href: link() }, h("img", { src: "console/icon.svg", alt: "" }), "Muster"),
    caller && h("nav", {}, TABS.map(tab)),
    h(
      "div",
      { class: "settings" },
      caller && h("span", { class: "caller", title: t(`role.${caller.role}`) }, caller.name),
      button(t("language.other"), () => refresh(switchLanguage()), { lang: language === "en" ? "zh" : "en" }),
      themeButton,
      caller && button(t("signOut"), () => session.signOut()),
    ),
  );
}
