// Calls the public API. Paths are relative to the page, so they work under any prefix.

import { session } from "./session.js";

export const RUNS = "api/multi-agent/runs";

export class ApiError extends Error {
  /** The status is 0 where nothing answered. */
  constructor(status, detail = "") {
    super(detail);
    this.status = status;
  }
}

let clockOffset = 0;

/** In milliseconds, by the server's clock, which is the one that events are timed by. */
export const now = () => Date.now() + clockOffset;

export const at = (base, ...steps) => [base, ...steps.map(encodeURIComponent)].join("/");

export async function request(method, path, { body, headers, signal, token } = {}) {
  const bearer = token ?? session.token;
  let response;
  try {
    response = await fetch(path, {
      method,
      signal,
      cache: "no-store",
      body: body && JSON.stringify(body),
      headers: { "Content-Type": "application/json", ...(bearer && { Authorization: `Bearer ${bearer}` }), ...headers },
    });
  } catch (error) {
    throw signal?.aborted ? error : new ApiError(0);
  }
  const offset = Date.parse(response.headers.get("Date")) - Date.now();
  clockOffset = Math.abs(offset) > 3000 ? offset : 0;
  if (response.ok) return response;
  if (response.status === 401 && bearer && !token) session.end({ expired: true });
  // A proxy's error page is no JSON.
  const refusal = await response.json().catch(() => ({}));
  throw new ApiError(response.status, refusal.detail ?? `HTTP ${response.status}`);
}

export async function call(method, path, options) {
  const response = await request(method, path, options);
  return response.status === 204 ? null : response.json();
}

export const get = (path, signal) => call("GET", path, { signal });
export const post = (path, body, options) => call("POST", path, { body, ...options });

/** Gives a function that starts runs. Sent again after an answer was lost, a request starts no second run. */
export function runStarter() {
  let last = {};
  return async (body) => {
    const text = JSON.stringify(body);
    if (text !== last.text) last = { text, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    return (await post(RUNS, body, { headers: { "Idempotency-Key": last.key } })).run_id;
  };
}
