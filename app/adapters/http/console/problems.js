// Puts the server's errors and warnings into the reader's language. The server writes them in English, for programmers.

import { ApiError } from "./api.js";
import { h } from "./dom.js";
import { hasWords, language, t } from "./language.js";
import { folded, notice } from "./parts.js";

// The sentences that a person meets most. A pattern's groups fill the blanks of its words.
const KNOWN = Object.entries({
  badSchema: /^output_schema: (?<why>.*)/s,
  badArguments: /does not take these arguments\. (?<why>.*)/s,
  tooManyRounds: /^(max_)?rounds: at most (?<most>\d+)/,
  teamTooLarge: /^A team has at most (?<most>\d+)/,
  wrongPassword: /the password is wrong/,
  allRejected: /^Every plan was rejected/,
  taskFailed: /^A (?:task|call) of (?<agent>\S+) (?:was not done|failed)/,
  truncated: /^A reply of (?<agent>\S+) ends at/,
  question: /^A reply of (?<agent>\S+) is a question/,
  mayHaveActed: /^A call of (?<tool>\S+) by (?<agent>\S+) was interrupted/,
  unpriced: /^max_cost does not count (?<agent>\S+),/,
  lackedTools: /^(?<agent>\S+) lacked /,
  unseenImage: /^(?<agent>\S+) did not see the image (?<name>.+?): /,
  notReadWhole: /^(?<name>.+) was not read whole/,
  fileDeleted: /^(?<name>.+) has been deleted/,
  noSummary: /^(?<agent>\S+) went without a summary/,
  planUnreadable: /^The plan of (?<agent>\S+) was cut off/,
  rejected: /^The plan was rejected/,
  removed: /^It was edited out/,
  noRoom: /^The budget had no room/,
  dependency: /^Its dependency (?<id>.+) did not succeed/,
  overtaken: /^The user added a message before/,
  lastCall: /^The leader handed it out in its last call/,
  repeated: /^The same plan had been done/,
  cancelledFirst: /^The run was cancelled first/,
  endedFirst: /^The run ended first/,
  // These come last, as a warning may quote one.
  noKey: /Model '(?<model>.+?)' has no key/,
  noModelHasKey: /^No model has a key/,
  balance: /Model '(?<model>.+?)' .*Check the account's balance/,
  tooLong: /Shorten the message/,
  keyRefused: /Model '(?<model>.+?)' answered HTTP 40[13]/,
  rateLimited: /Model '(?<model>.+?)' answered HTTP 429/,
  providerFailed: /Model '(?<model>.+?)' (answered HTTP|failed)/,
  unreachable: /Model '(?<model>.+?)' cannot be reached/,
  silent: /Model '(?<model>.+?)' wrote nothing/,
});
const FOR_PROGRAMMERS = new RegExp(
  String.raw`(^|[\s(])/[a-z]|\x60|\b(limits|budget)\.\w|\bmax_\w|_(names?|ids?|tokens|url|key|plans|calls|schema|on)\b`,
);
// For these errors the cause is only in the server's own words.
const NEEDS_DETAIL = [
  "bad request",
  "upstream error",
  "unreadable file",
  "file too large",
  "storage full",
  "forbidden",
];

function known(text) {
  const [key, pattern] = KNOWN.find(([, each]) => each.test(text)) ?? [];
  return key && t(`said.${key}`, pattern.exec(text).groups);
}

/** Leaves out the sentences that name a route, a field or a setting. */
function plain(text) {
  return text
    .split(/(?<=[.?!])\s+/)
    .filter((sentence) => !FOR_PROGRAMMERS.test(sentence))
    .join(" ");
}

/** Translates a warning, or the reason why a task was not run. */
export function reworded(text) {
  const theirs = plain(text);
  return known(text) ?? (language === "en" && theirs ? theirs : `${t("said.other")} ${theirs}`);
}

/** Takes a refusal, or a turn or run that has failed. Gives one line, and any detail that belongs under it. */
export function explained({ status, error, detail }) {
  const ours = known(detail ?? "");
  const kind = [0, 401, 403, 404, 413, 429].includes(status) ? status : status < 500 ? 400 : 500;
  const line = ours ?? t(hasWords(`error.${error}`) ? `error.${error}` : `problem.${kind}`);
  const theirs = NEEDS_DETAIL.includes(error) && (!ours || error === "upstream error") && plain(detail);
  const quoted = theirs && h("p", { lang: "en" }, theirs);
  return [line, quoted && (language === "en" && !ours ? quoted : folded(t("problem.detail"), quoted))];
}

export function problem(error, ...more) {
  if (!(error instanceof ApiError)) reportError(error);
  return notice("problem", ...explained(error), ...more);
}
