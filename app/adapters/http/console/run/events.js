// Follows a run's events to its end, across dropped connections.
//
// Over HTTP/1.1 a browser opens six connections to a host, for all its tabs together. So only the tab in use keeps
// streams open, and only two. Every other reader polls: it reads what is new, and lets go.

import { ApiError, RUNS, at, now, parseJson, request } from "../api.js";
import { sleep } from "../dom.js";

const MOST_HELD = 2;
const SILENCE = 45_000; // The server sends a heartbeat every 10 s.
const POLL_QUIET = 700;
const POLL_PAUSE = 1500;
const SLICE = 10; // Milliseconds of work, before the page gets to draw and to answer its reader.

const tabs = new BroadcastChannel("muster streams");
const held = new Set();
let isInUse = false;

function claimStreams() {
  isInUse = true;
  tabs.postMessage("claimed");
}

addEventListener("focus", claimStreams);
tabs.addEventListener("message", () => {
  isInUse = false;
  for (const connection of held) connection.abort();
});

/** Passes each event to `onEvent` once. Throws only for an error that retrying would not fix. */
export async function follow(runId, signal, onEvent, onConnection) {
  if (!document.hidden) claimStreams();
  let lastId = 0;
  for (let failures = 0; !signal.aborted;) {
    const connection = new AbortController();
    const holds = isInUse && held.size < MOST_HELD;
    if (holds) held.add(connection);
    let timer;
    const closeAfter = (milliseconds, reason) => {
      clearTimeout(timer);
      timer = setTimeout(() => connection.abort(reason), milliseconds);
    };
    const awaitMore = () => (holds ? closeAfter(SILENCE, "silent") : closeAfter(POLL_QUIET));
    try {
      closeAfter(SILENCE, "silent");
      const response = await open(runId, lastId, AbortSignal.any([signal, connection.signal]));
      const openedAt = now();
      onConnection(true);
      awaitMore();
      for await (const { id, data } of frames(response)) {
        const event = id && parseJson(data);
        // A poll ends once it has caught up, also with a run that never falls quiet.
        if (holds || !event || Date.parse(event.at) < openedAt) awaitMore();
        if (!event) continue; // A heartbeat, part of a frame, or an error frame, after which the stream ends.
        [lastId, failures] = [id, 0];
        onEvent(event);
        if (event.type === "run.finished") return;
      }
    } catch (error) {
      if (error.status >= 400 && error.status < 500 && error.status !== 429) throw error;
    } finally {
      clearTimeout(timer);
      held.delete(connection);
    }
    const hasLetGo = connection.signal.aborted && connection.signal.reason !== "silent";
    if (!hasLetGo) onConnection(false);
    await sleep(hasLetGo ? POLL_PAUSE : Math.min(250 * 2 ** failures++, 5000));
    while (document.hidden && !isInUse)
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Returns a run's first event, which holds its whole request. */
export async function startOf(runId, signal) {
  const connection = new AbortController();
  try {
    const response = await open(runId, 0, AbortSignal.any([signal, connection.signal]));
    for await (const { id, data } of frames(response)) if (id) return parseJson(data);
    throw new ApiError(0);
  } finally {
    connection.abort();
  }
}

const open = (runId, lastId, signal) =>
  request("GET", at(RUNS, runId, "events"), { headers: { "Last-Event-ID": lastId }, signal });

/** Yields whole frames, and an empty one for a partial read. A frame that is cut off is sent again on reconnecting. */
async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  let since = performance.now();
  for (let chunk; !(chunk = await reader.read()).done;) {
    const whole = (unread + chunk.value).split("\n\n");
    unread = whole.pop();
    for (const frame of whole) {
      yield Object.fromEntries(frame.split("\n").map((line) => line.split(/: (.*)/s)));
      if (performance.now() - since > SLICE) {
        await sleep(0);
        since = performance.now();
      }
    }
    if (unread) yield {};
  }
}
