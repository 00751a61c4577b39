// Who is signed in, and what they prefer. Keys hold the page's path, as one origin may have several servers.

const ROLES = ["readonly", "user", "operator", "admin"];

export const storageKey = (name) => `muster:${location.pathname}:${name}`;
export const preference = (name) => localStorage.getItem(storageKey(name));
export const prefer = (name, value) => localStorage.setItem(storageKey(name), value);

const TOKEN = storageKey("token");
const storedToken = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

export const session = {
  /** The token changes only together with `caller`, so a request is always sent as the user shown on the page. */
  token: storedToken(),
  /** `{name, source, role}`, once the token has been checked. */
  caller: null,
  /** `{demo, passwordless}`. */
  server: null,
  hasExpired: false,

  hasRole(role) {
    return ROLES.indexOf(this.caller?.role) >= ROLES.indexOf(role);
  },

  begin(token, lasting) {
    (lasting ? localStorage : sessionStorage).setItem(TOKEN, token);
    Object.assign(this, { token, caller: null, hasExpired: false });
  },

  /** Also forgets this tab's drafts. */
  signOut() {
    localStorage.removeItem(TOKEN);
    for (const key of Object.keys(sessionStorage)) if (key.startsWith(storageKey(""))) sessionStorage.removeItem(key);
    this.followStorage();
  },

  expire(token) {
    for (const storage of [sessionStorage, localStorage])
      if (storage.getItem(TOKEN) === token) storage.removeItem(TOKEN);
    this.hasExpired = this.followStorage() || this.hasExpired;
  },

  /** Adopts a sign-in or a sign-out, which may be another tab's. Returns whether there was one. */
  followStorage() {
    if (storedToken() === this.token) return false;
    Object.assign(this, { token: storedToken(), caller: null, hasExpired: false });
    queueMicrotask(refresh);
    return true;
  },
};

for (const change of ["storage", "pageshow"]) addEventListener(change, () => session.followStorage());

/** Draws the page anew. */
export const refresh = () => dispatchEvent(new Event("hashchange"));

export const link = (...steps) => `#/${steps.map(encodeURIComponent).join("/")}`;

export function go(...steps) {
  if (location.hash === link(...steps)) refresh();
  else location.hash = link(...steps);
}
