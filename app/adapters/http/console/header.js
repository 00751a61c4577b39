// The bar at the top: the way to each view, the language, the theme, and signing out.

import { fill, h } from "./dom.js";
import { language, switchLanguage, t } from "./language.js";
import { button } from "./parts.js";
import { link, prefer, preference, refresh, session } from "./session.js";

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const TABS = [
  ["nav.ask", ""],
  ["nav.runs", "runs", "run", "thread"],
  ["nav.agents", "agents", "agent"],
];

const theme = () => preference("theme") ?? (prefersDark.matches ? "dark" : "light");
const otherTheme = () => (theme() === "dark" ? "light" : "dark");

const themeButton = button("", () => showTheme(prefer("theme", otherTheme())));
prefersDark.addEventListener("change", showTheme);

function showTheme() {
  root.dataset.theme = theme();
  themeButton.textContent = t(`theme.${otherTheme()}`);
}

export function drawHeader(view) {
  const { caller } = session;
  const tab = ([label, ...views]) =>
    h("a", { href: link(views[0]), "aria-current": views.includes(view) && "page" }, t(label));
  root.lang = language;
  showTheme();
  fill(
    document.querySelector("header"),
    h("a", { class: "brand", href: link() }, h("img", { src: "console/icon.svg", alt: "" }), "Muster"),
    caller && h("nav", {}, TABS.map(tab)),
    h(
      "div",
      { class: "settings" },
      caller && h("span", { class: "caller", title: caller.role }, caller.name),
      button(t("language.other"), () => refresh(switchLanguage()), { lang: language === "en" ? "zh" : "en" }),
      themeButton,
      caller && button(t("signOut"), () => session.end()),
    ),
  );
}
