// A supervisor's plan: each task to the right of those that it waits for.

import { h, svg } from "../dom.js";
import { t } from "../language.js";
import { pill } from "../parts.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [220, 84, 52, 18];

/** Each task has its `status`. */
export function graph(tasks, state) {
  const places = placed(tasks);

  function node(task) {
    const { x, y } = places.get(task.id);
    const after = task.depends_on?.length > 0 && t("plan.waitsFor", { ids: task.depends_on.join(", ") });
    return h(
      "li",
      { title: task.task, vars: { x, y, hue: state.hueOf(task.agent) } },
      h("div", {}, h("b", {}, `${task.id} · ${task.agent}`), pill(task.status)),
      h("p", {}, task.task),
      after && h("span", { class: "spoken" }, after),
    );
  }

  function edge(from, to) {
    const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 1, to.y + HEIGHT / 2];
    // Past other columns it runs in the gap under its own row, where no task can hide it.
    const gap = from.y + HEIGHT + GAP_Y / 2;
    const way =
      x2 - x1 < GAP_X ? bend(x1, y1, y2) : `${bend(x1, y1, gap)}H${to.x - GAP_X}${bend(to.x - GAP_X, gap, y2)}`;
    return svg("path", { d: `M${x1} ${y1}${way}m-6 -4l6 4l-6 4` });
  }

  const edges = tasks.flatMap((task) => (task.depends_on ?? []).map((id) => edge(places.get(id), places.get(task.id))));
  const width = Math.max(...[...places.values()].map(({ x }) => x)) + WIDTH;
  const height = Math.max(...[...places.values()].map(({ y }) => y)) + HEIGHT + GAP_Y;
  const list = h("ol", { vars: { width: WIDTH, height: HEIGHT } }, tasks.map(node));
  return [svg("svg", { width, height, "aria-hidden": "true" }, edges), list];
}

/** A curve across the gap between two columns. */
const bend = (x, from, to) => `C${x + GAP_X / 2} ${from} ${x + GAP_X / 2} ${to} ${x + GAP_X - 1} ${to}`;

/** The corner of each task, by its id. The server has made sure that there is no cycle. */
function placed(tasks) {
  const byId = new Map(tasks.map((task) => [task.id, task]));
  const places = new Map();
  const taken = new Set();

  function place(id) {
    if (!places.has(id)) {
      const before = (byId.get(id).depends_on ?? []).map(place);
      const x = Math.max(0, ...before.map((each) => each.x + WIDTH + GAP_X));
      // Level with the first task that it waits for, or as near below as there is room.
      let y = before.length ? Math.min(...before.map((each) => each.y)) : 0;
      while (taken.has(`${x} ${y}`)) y += HEIGHT + GAP_Y;
      taken.add(`${x} ${y}`);
      places.set(id, { x, y });
    }
    return places.get(id);
  }

  for (const { id } of tasks) place(id);
  return places;
}
