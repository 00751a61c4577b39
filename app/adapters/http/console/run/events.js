// Follows a run's events to its end, across dropped connections.

import { RUNS, at, request } from "../api.js";

const SILENCE = 45_000; // The server sends a heartbeat every 10 s.
const SLICE = 25; // Milliseconds of work, before the page gets to draw and to answer its reader.

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Gives each event to `onEvent` once. Throws only for a refusal that trying again would not mend. */
export async function follow(runId, signal, onEvent, onConnection) {
  let lastId = 0;
  for (let failures = 0; !signal.aborted; failures++) {
    const silent = new AbortController();
    let watchdog = setTimeout(() => silent.abort(), SILENCE);
    const options = { headers: { "Last-Event-ID": lastId }, signal: AbortSignal.any([signal, silent.signal]) };
    try {
      const response = await request("GET", at(RUNS, runId, "events"), options);
      onConnection(true);
      for await (const { id, data } of frames(response)) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => silent.abort(), SILENCE);
        failures = 0;
        if (!id) continue; // A heartbeat, or an error frame, after which the stream ends.
        lastId = id;
        const event = JSON.parse(data);
        onEvent(event);
        if (event.type === "run.finished") return;
      }
    } catch (error) {
      if (error.status >= 400 && error.status < 500 && error.status !== 429) throw error;
    } finally {
      clearTimeout(watchdog);
    }
    onConnection(false);
    await sleep(Math.min(250 * 2 ** failures, 5000));
  }
}

/** Whole frames only: one that a dropped connection has cut off comes again on the next. */
async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  let since = performance.now();
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const whole = (unread + chunk.value).split("\n\n");
    unread = whole.pop();
    for (const frame of whole) {
      yield Object.fromEntries(frame.split("\n").map((line) => line.split(/: (.*)/s)));
      if (performance.now() - since > SLICE) {
        await sleep(0);
        since = performance.now();
      }
    }
  }
}
