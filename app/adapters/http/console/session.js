// Who is signed in, and what they prefer. Keys hold the page's path, as one origin may have several servers.

const key = (name) => `muster:${location.pathname}:${name}`;

export const preference = (name) => localStorage.getItem(key(name));
export const prefer = (name, value) => localStorage.setItem(key(name), value);

export const session = {
  /** `{name, source, role}`, once the token has been checked. */
  caller: null,
  /** `{demo, passwordless}`. */
  server: null,
  hasExpired: false,

  get token() {
    return sessionStorage.getItem(key("token")) ?? preference("token");
  },

  begin(token, lasting) {
    (lasting ? localStorage : sessionStorage).setItem(key("token"), token);
    this.hasExpired = false;
  },

  end({ expired = false } = {}) {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(key("token"));
    Object.assign(this, { caller: null, hasExpired: expired });
    refresh();
  },
};

/** Draws the page anew. */
export const refresh = () => dispatchEvent(new Event("hashchange"));

export const link = (...steps) => `#/${steps.map(encodeURIComponent).join("/")}`;

export function go(...steps) {
  if (location.hash === link(...steps)) refresh();
  else location.hash = link(...steps);
}
