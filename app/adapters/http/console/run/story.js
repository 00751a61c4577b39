// What a run's events add up to, but for their text, which goes straight into the lanes.

import { now } from "../api.js";

const BYTES_A_TOKEN = 4;
const HUES = [275, 195, 55, 340, 145, 240, 25, 110, 305, 170, 80, 220];

const encoder = new TextEncoder();

export class Story {
  terms = null;
  finished = null;
  /** By id: the latest attempt at each. */
  turns = new Map();
  /** The latest: `{round, dispatches, agents, waiting, turns}`. */
  plan = null;
  #hues = new Map();
  #waited = 0;
  #waitingSince = null;
  #latest = 0;

  add(event) {
    const time = Date.parse(event.at);
    this.#latest = Math.max(this.#latest, time);
    const turn = this.turns.get(event.turn_id);
    switch (event.type) {
      case "run.started":
        this.terms = event;
        break;
      case "turn.started": {
        const fresh = { ...event, from: this.#atWork(time), to: null, status: "running", bytes: 0 };
        this.turns.set(event.turn_id, turn ? Object.assign(turn, fresh) : fresh);
        if (!turn) this.plan?.turns.push(fresh);
        break;
      }
      case "turn.delta":
        turn.bytes += encoder.encode(event.text).length;
        break;
      case "turn.finished":
      case "turn.failed":
        Object.assign(turn, { to: this.#atWork(time), usage: event.usage, status: statusAfter(event) });
        break;
      case "plan.proposed":
        this.plan = { ...event, turns: [] };
        if (event.waiting) this.#waitingSince = time;
        break;
      case "plan.decided":
        this.plan = event.decision === "approve" ? { ...event, waiting: false, turns: [] } : null;
        this.#waited += time - this.#waitingSince;
        this.#waitingSince = null;
        break;
      case "run.finished":
        this.finished = event;
    }
  }

  get status() {
    return this.finished?.status ?? (this.plan?.waiting ? "waiting" : "running");
  }

  /** Milliseconds at work. A wait for approval may last days, and is not counted. */
  get elapsed() {
    return this.#atWork(this.finished ? this.#latest : Math.max(now(), this.#latest));
  }

  /** A turn's figures come with its end. Until then its text is counted. */
  get usage() {
    const sum = { tokens: 0, cost: 0, estimated: false };
    for (const { usage, bytes } of this.turns.values()) {
      sum.tokens += usage?.total_tokens ?? Math.ceil(bytes / BYTES_A_TOKEN);
      sum.cost += usage?.cost ?? 0;
      sum.estimated ||= usage?.estimated ?? true;
    }
    return sum;
  }

  hueOf(agent) {
    if (!this.#hues.has(agent)) this.#hues.set(agent, HUES[this.#hues.size % HUES.length]);
    return this.#hues.get(agent);
  }

  #atWork(time) {
    return (this.#waitingSince ?? time) - Date.parse(this.terms.at) - this.#waited;
  }
}

export function statusAfter(end) {
  return end.type === "turn.finished" ? "succeeded" : end.error === "cancelled" ? "cancelled" : "failed";
}
