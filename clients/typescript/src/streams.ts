import { createParser, type EventSourceMessage } from "eventsource-parser";
import { MusterError, unwrap } from "./errors.js";
import type { MusterClient, Schemas } from "./index.js";

type Body = ReadableStream<Uint8Array> | null;

const TURN_EVENTS = new Set(["metadata", "messages", "values", "end", "message"]);

/**
 * The frames of a turn that was asked for with `parseAs: "stream"`. A team member's last is a `message`, with its
 * `status`. Throws a `MusterError` where the turn fails or its stream breaks off, so neither passes for an answer.
 */
export async function* turnFrames(
  call: Promise<{ data?: Body; error?: unknown; response: Response }>,
): AsyncGenerator<Exclude<Schemas["TurnFrame"], Schemas["ErrorFrame"]>> {
  const inTeam = (await call).response.url.endsWith("/run/stream");
  let last = "";
  for await (const { event = "message", data } of messages(await unwrap(call))) {
    const frame: Schemas["TurnFrame"] = JSON.parse(`{"event": ${JSON.stringify(event)}, "data": ${data}}`);
    if (frame.event === "error") throw new MusterError(frame.data.error, frame.data.message);
    if (TURN_EVENTS.has(event)) yield frame;
    last = event;
  }
  if (last !== (inTeam ? "message" : "end")) throw new MusterError("broken off", "The stream ended before the turn.");
}

/** `id` is the event's place in its run. Where its data has an id too, such as a pending entry's, that is `entry_id`. */
type Numbered<Event> = Event extends { id: string }
  ? Omit<Event, "id"> & { id: number; entry_id: string }
  : Event & { id: number };

/**
 * A run's events, each once, up to `run.finished`. A lost connection is made again, `retries` times in a row at most.
 * A run that has failed ends in that event too: read its `status`.
 */
export async function* followRun(
  client: MusterClient,
  runId: string,
  { after = 0, retries = 10, signal }: { after?: number; retries?: number; signal?: AbortSignal } = {},
): AsyncGenerator<Numbered<Schemas["RunEvent"]>> {
  const path = { run_id: runId };
  for (let failures = 0, hadEnded = false; ; failures++) {
    let failure: unknown = new MusterError("broken off", "The stream ended before the run.");
    try {
      const params = { path, header: { "last-event-id": after } };
      const body = await unwrap(client.GET("/api/multi-agent/runs/{run_id}/events", { params, signal, parseAs: "stream" }));
      for await (const { id, data } of messages(body, () => (failures = 0))) {
        if (id === undefined) throw failure; // An error frame, which says nothing of the run.
        const event: Schemas["RunEvent"] = JSON.parse(data);
        after = Number(id);
        yield "id" in event ? { ...event, id: after, entry_id: event.id } : { ...event, id: after };
        if (event.type === "run.finished") return;
      }
      // `after` may be the id of the last event. Only a stream begun after the run's end can show that.
      if (hadEnded && after === params.header["last-event-id"]) return;
      const run = await unwrap(client.GET("/api/multi-agent/runs/{run_id}", { params: { path }, signal }));
      hadEnded = run.ended_at !== null;
    } catch (error) {
      failure = error;
    }
    const isRefused = failure instanceof MusterError && (failure.status ?? 500) < 500;
    if (isRefused || signal?.aborted || failures >= retries) throw failure;
    await new Promise((resolve) => setTimeout(resolve, Math.min(250 * 2 ** failures, 5000)));
  }
}

/** `onLife` hears of each event that has an id, and of each heartbeat. */
async function* messages(body: Body, onLife = () => {}): AsyncGenerator<EventSourceMessage> {
  if (!body) return;
  const ready: EventSourceMessage[] = [];
  const parser = createParser({ onEvent: (message) => ready.push(message), onComment: onLife });
  const [reader, decoder] = [body.getReader(), new TextDecoder()];
  try {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      parser.feed(decoder.decode(chunk.value, { stream: true }));
      if (ready.some(({ id }) => id)) onLife();
      yield* ready.splice(0);
    }
  } finally {
    await reader.cancel().catch(() => {});
  }
}
