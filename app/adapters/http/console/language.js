// The console's words and numbers, in the reader's language.

import { prefer, preference } from "./session.js";
import en from "./words/en.js";
import zh from "./words/zh.js";

const WORDS = { en, zh };

export let language = preference("language") ?? (navigator.language.startsWith("zh") ? "zh" : "en");

export function switchLanguage() {
  prefer("language", (language = language === "en" ? "zh" : "en"));
}

/** The words for a key, with each `{name}` filled in. A key from a newer server stands for itself. */
export function t(key, values = {}) {
  return (WORDS[language][key] ?? key).replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

export const number = (value) => value.toLocaleString(language);
export const cost = (value) => value.toLocaleString(language, { maximumSignificantDigits: 3 });
export const moment = (text) => new Date(text).toLocaleString(language, { dateStyle: "medium", timeStyle: "short" });

export function duration(milliseconds) {
  const seconds = Math.max(milliseconds, 0) / 1000;
  if (seconds < 1) return t("milliseconds", { ms: Math.round(seconds * 1000) });
  if (seconds < 60) return t("seconds", { s: seconds.toFixed(1) });
  return t("minutes", { m: Math.floor(seconds / 60), s: Math.floor(seconds % 60) });
}

export const hasWords = (key) => key in en;
export const listOf = (names) => new Intl.ListFormat(language).format(names);

export function fileSize(bytes) {
  const [unit, size] = bytes < 1e3 ? ["B", 1] : bytes < 1e6 ? ["kB", 1e3] : ["MB", 1e6];
  return `${(bytes / size).toLocaleString(language, { maximumFractionDigits: 1 })} ${unit}`;
}
