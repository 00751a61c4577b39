// Who worked when.

import { h } from "../dom.js";
import { duration, t } from "../language.js";

export function timeline(state) {
  const whole = Math.max(state.elapsed, 1);
  const tracks = new Map();
  for (const { agent, from, to, status } of state.turns.values()) {
    if (!tracks.has(agent)) tracks.set(agent, []);
    tracks.get(agent).push({ from, length: (to ?? whole) - from, status });
  }

  function bar({ from, length, status }) {
    const title = `${t(`status.${status}`)} · ${duration(length)}`;
    return h("span", { class: `bar ${status}`, title, vars: { from: from / whole, length: length / whole } });
  }

  const rows = [...tracks].map(([agent, turns]) => [
    h("span", { class: "name" }, agent),
    h("span", { class: "track", vars: { hue: state.hueOf(agent) } }, turns.map(bar)),
    h("small", {}, duration(turns.reduce((sum, turn) => sum + turn.length, 0))),
  ]);
  const axis = h("small", { class: "axis" }, h("span", {}, "0"), h("span", {}, duration(whole)));
  return h("div", { class: "timeline" }, rows, axis);
}
