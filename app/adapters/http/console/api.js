// Calls the public API. Paths are relative to the page, so they work under any prefix.

import { language } from "./language.js";
import { session } from "./session.js";

export const RUNS = "api/multi-agent/runs";
export const CONVERSATIONS = "api/multi-agent/conversations";

export class ApiError extends Error {
  /** The status is 0 where nothing answered. `error` and `detail` are the server's. */
  constructor(status, { error = "", detail = "" } = {}) {
    super(detail);
    Object.assign(this, { status, error, detail });
  }
}

let clockOffset = 0;

/** Returns the time in milliseconds by the server's clock, which is the one that times events. */
export const now = () => Date.now() + clockOffset;

export const at = (base, ...steps) => [base, ...steps.map(encodeURIComponent)].join("/");

/** Keeps the digits of an integer that is too long for a number, such as an order's id in a tool call. */
export function parseJson(text) {
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  const exact = (_, value, context) => (isRounded(value) && JSON.rawJSON ? JSON.rawJSON(context.source) : value);
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
}

/** `body` is a form, or a value to send as JSON. `token` is one to try, in place of the session's. */
export async function request(method, path, { body, headers, signal, token } = {}) {
  // A tab that was frozen may have missed a sign-out.
  if (!token && session.followStorage()) throw new ApiError(401);
  const bearer = token ?? session.token;
  const isForm = body instanceof FormData;
  let response;
  try {
    response = await fetch(path, {
      method,
      signal,
      cache: "no-store",
      body: isForm ? body : body && JSON.stringify(body),
      headers: {
        ...(!isForm && { "Content-Type": "application/json" }),
        ...(bearer && { Authorization: `Bearer ${bearer}` }),
        ...headers,
      },
    });
  } catch (error) {
    throw signal?.aborted ? error : new ApiError(0);
  }
  const offset = Date.parse(response.headers.get("Date")) - Date.now();
  clockOffset = Math.abs(offset) > 3000 ? offset : 0;
  if (response.ok) return response;
  if (response.status === 401 && bearer && !token) session.expire(bearer);
  // A proxy's error page is not JSON.
  throw new ApiError(response.status, await response.json().catch(() => ({})));
}

export async function call(method, path, options) {
  const response = await request(method, path, options);
  return response.status === 204 ? null : parseJson(await response.text());
}

export const get = (path, signal) => call("GET", path, { signal });
export const post = (path, body, options) => call("POST", path, { body, ...options });

/**
 * Returns a function that starts runs. Sent again after an answer was lost, a request starts no second run.
 * With the form's `draft`, that also holds across a reload.
 */
export function runStarter(draft) {
  let last = draft?.get("sent");
  return async (asked) => {
    const body = { ...asked, language };
    const text = JSON.stringify(body);
    if (text !== last?.text) last = { text, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    draft?.set({ sent: last });
    const { run_id: runId } = await post(RUNS, body, { headers: { "Idempotency-Key": last.key } });
    last = null;
    return runId;
  };
}
