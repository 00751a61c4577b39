// Signing in, with a login or with a token.

import { ApiError, call, post } from "../api.js";
import { h } from "../dom.js";
import { check, field, form } from "../forms.js";
import { t } from "../language.js";
import { notice, primary, title } from "../parts.js";
import { refresh, session } from "../session.js";
import { demoCard } from "./demo.js";

export function signInView() {
  const { demo, passwordless } = session.server;
  const lasting = check(t("signIn.lasting"));

  async function enter(token) {
    // Anything else cannot go into a header, and the browser would report that as a network failure.
    if (!/^[ -~]+$/.test(token)) throw new ApiError(401);
    await call("GET", "api/v1/auth/me", { token });
    session.begin(token, lasting.control.checked);
    refresh();
  }

  const password = { name: "password", type: "password", autocomplete: "current-password", required: !passwordless };
  const login = form(
    { "aria-label": t("signIn.login") },
    async (data) => enter((await post("api/v1/auth/login/username", Object.fromEntries(data))).access_token),
    [
      field(t("signIn.username"), h("input", { name: "username", autocomplete: "username", required: true })),
      field(t("signIn.password"), h("input", password), passwordless && t("signIn.optional")),
    ],
    primary(t("signIn.title")),
  );
  const pasted = h("input", { name: "token", type: "password", autocomplete: "off", required: true });
  const token = form(
    { "aria-label": t("signIn.token") },
    (data) =>
      enter(
        data
          .get("token")
          .trim()
          .replace(/^bearer\s+/i, ""),
      ),
    field(t("signIn.token"), pasted, t("signIn.tokenHelp")),
    h("button", {}, t("signIn.useToken")),
  );
  return [
    title(t("signIn.title")),
    session.hasExpired && notice("warning", t("signIn.expired")),
    demo && passwordless && demoCard(() => lasting.control.checked),
    h("section", { class: "card" }, login, h("p", { class: "or" }, t("signIn.or")), token, lasting),
  ];
}
