// The state that a run's events add up to, except for their text, which goes straight into the lanes.

import { now } from "../api.js";

const HUES = [275, 195, 55, 340, 145, 240, 25, 110, 305, 170, 80, 220];

const encoder = new TextEncoder();

export class RunState {
  started = null;
  finished = null;
  /** The latest attempt at each turn, by the turn's id. */
  turns = new Map();
  /** By round: `{dispatches, decision}`, with the edits that it was approved with. */
  plans = new Map();
  /** The entries that wait for a person, by id. */
  pending = new Map();
  /** What people have sent since the question: messages, and decisions on tool calls and questions. */
  inputs = [];
  #hues = new Map();
  #waited = 0;
  #waitingSince = null;
  #latest = 0;

  add(event) {
    const time = Date.parse(event.at);
    this.#latest = Math.max(this.#latest, time);
    const turn = this.turns.get(event.turn_id);
    if (turn) Object.assign(turn, { heardAt: time, waiting: event.waiting });
    switch (event.type) {
      case "turn.delta":
        turn.bytes += encoder.encode(event.text).length;
        return;
      case "run.started":
        this.started = event;
        break;
      case "turn.started": {
        const from = event.resumed && turn ? turn.from : this.#atWork(time);
        this.turns.set(event.turn_id, {
          ...event,
          ...(event.part ? null : this.#labelsOf(event, turn)),
          ...(event.part === "revision" && { round: null }), // Its number counts revisions.
          from,
          to: null,
          status: "running",
          bytes: 0,
          heardAt: time,
          openCalls: 0,
        });
        break;
      }
      case "tool.started":
      case "tool.finished":
        turn.openCalls += event.type === "tool.started" ? 1 : -1;
        break;
      case "turn.finished":
      case "turn.failed":
        Object.assign(turn, {
          to: this.#atWork(time),
          usage: event.usage,
          status: turn.refused ? "skipped" : statusAfter(event),
        });
        for (const { id } of this.#pendingOf(turn)) this.pending.delete(id);
        break;
      case "plan.proposed":
        this.plans.set(event.round, { dispatches: event.dispatches });
        if (event.waiting) this.pending.set(planId(event), { ...event, id: planId(event), kind: "plan" });
        break;
      case "plan.decided":
        Object.assign(this.plans.get(event.round), event.decision === "approve" ? event : { decision: event.decision });
        this.pending.delete(planId(event));
        break;
      case "input.requested":
        this.pending.set(event.id, event);
        turn.status = "paused";
        break;
      case "input.received":
        this.pending.delete(event.id);
        if (turn.status === "paused" && !this.#pendingOf(turn).length) turn.status = "running";
        this.inputs.push(event);
        break;
      case "message.received":
        this.inputs.push(event);
        break;
      case "run.finished":
        this.finished = event;
        this.pending.clear();
    }
    this.#timeWaits(time);
  }

  /** Milliseconds at work. A wait for a person may last days, and is not counted. */
  get elapsed() {
    return this.#atWork(this.finished ? this.#latest : Math.max(now(), this.#latest));
  }

  /** The open turns that wait for a model: not for a tool, a person, or a team of their own. */
  get writing() {
    const open = [...this.turns.values()].filter((turn) => turn.to === null);
    const parents = new Set(open.map((turn) => turn.parent));
    return open.filter((turn) => turn.status === "running" && !parents.has(turn.turn_id) && !turn.openCalls);
  }

  /** Returns the status of the agent's open turn, or else of its last. */
  statusOf(agent) {
    const own = [...this.turns.values()].filter((turn) => turn.agent === agent);
    return (own.find((turn) => turn.to === null) ?? own.at(-1)).status;
  }

  /**
   * The tasks of that round's plan, each with its `status`, and with a `reason` where it is not run.
   * `notRun` is the server's list of those, which also has the tasks that never got into a plan.
   */
  tasksOf(round, notRun) {
    const left = notRun.filter((each) => each.round === round);
    const turns = [...this.turns.values()].filter(
      (turn) => turn.part === "task" && turn.round === round && !turn.parent,
    );
    const planned = (this.plans.get(round)?.dispatches ?? []).map((task, place) => {
      const id = task.id ?? String(place + 1);
      const at = left.findIndex((each) => each.task_id === id && each.agent === task.agent && each.task === task.task);
      if (at >= 0) return { ...task, status: "skipped", reason: left.splice(at, 1)[0].reason };
      return {
        ...task,
        status: turns.find((turn) => turn.task_id === id)?.status ?? (this.finished ? "unknown" : "pending"),
      };
    });
    return { planned, dropped: left.map((each) => ({ ...each, status: "skipped" })) };
  }

  hueOf(agent) {
    if (!this.#hues.has(agent)) this.#hues.set(agent, HUES[this.#hues.size % HUES.length]);
    return this.#hues.get(agent);
  }

  /** Infers the labels that release 0.1.0 did not store, from a task's agent, text and dependencies. */
  #labelsOf({ agent, message, leads }, earlier) {
    if (earlier) return { part: earlier.part, round: earlier.round, task_id: earlier.task_id };
    const round = this.plans.size;
    if (leads) return { part: "lead", round: round + 1 };
    const { planned } = this.tasksOf(round, []);
    const text = message.replace(/^…|…$/g, "");
    const isIt = ({ task }) => (text === message ? task === text : task.includes(text));
    const open = planned.filter(({ status }) => status === "pending" || status === "running");
    const isReady = (task) => task.status === "pending" && !open.some(({ id }) => task.depends_on?.includes(id));
    const at = planned.findIndex((each) => each.agent === agent && isIt(each) && isReady(each));
    return at < 0 ? { part: "reply" } : { part: "task", round, task_id: planned[at].id ?? String(at + 1) };
  }

  #pendingOf(turn) {
    return [...this.pending.values()].filter((entry) => entry.turn_id === turn.turn_id);
  }

  #timeWaits(time) {
    const isWaiting = this.pending.size > 0 && !this.writing.length;
    if (!isWaiting && this.#waitingSince) this.#waited += time - this.#waitingSince;
    this.#waitingSince = isWaiting ? (this.#waitingSince ?? time) : null;
  }

  #atWork(time) {
    return (this.#waitingSince ?? time) - Date.parse(this.started.at) - this.#waited;
  }
}

const planId = ({ round }) => `plan-${round}`;

export function statusAfter(end) {
  return end.type === "turn.finished" ? "succeeded" : end.error === "cancelled" ? "cancelled" : "failed";
}
