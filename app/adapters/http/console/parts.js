// Elements that several views use.

import { h } from "./dom.js";
import { t } from "./language.js";

export const title = (text, attributes = {}) => h("h1", { tabindex: -1, ...attributes }, text);
export const pill = (status) => h("span", { class: `pill ${status}` }, t(`status.${status}`));
export const hint = (...text) => h("p", { class: "hint" }, text);
export const loading = () => h("p", { class: "loading", role: "status" }, t("loading"));
export const folded = (summary, ...content) =>
  h("details", {}, h("summary", {}, summary), h("div", { class: "stack" }, content));

/** Builds a box that says what happened and what to do next. `tone` is `empty`, `info`, `warning` or `problem`. */
export function notice(tone, heading, ...more) {
  const lines = more.flat().map((each) => (each && typeof each === "string" ? h("p", {}, each) : each));
  return h("div", { class: `notice ${tone}`, role: tone === "problem" && "alert" }, h("strong", {}, heading), lines);
}

/** Text with its line breaks. A long one scrolls, by keyboard too. */
export function longText(text, kind = "") {
  const isLong = text.length > 2000 || text.split("\n").length > 24;
  return h("div", { class: `text ${kind} ${isLong ? "long" : ""}`, tabindex: isLong && 0 }, text);
}

/** Returns the status of a run or its summary. A run that has warnings, or stopped early, is `partial`. */
export function statusOf({ status, stop_reason: stop, warnings, has_warnings: hasWarnings }) {
  const isPartial = hasWarnings || warnings?.length > 0 || (stop ?? "answered") !== "answered";
  return status === "succeeded" && isPartial ? "partial" : status;
}

export const primary = (text, attributes = {}) => h("button", { class: "primary", ...attributes }, text);
export const button = (text, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, text);
export const buttonLink = (text, href, kind = "") => h("a", { class: `button ${kind}`, href }, text);
