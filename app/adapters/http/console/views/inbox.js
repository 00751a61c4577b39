// The list of entries that wait for this user's decision, oldest first.

import { RUNS, get } from "../api.js";
import { h, keyedList } from "../dom.js";
import { moment, t } from "../language.js";
import { hint, notice, title } from "../parts.js";
import { inbox, isMineToDecide, pendingCard, readInbox } from "../pending.js";
import { link } from "../session.js";

export async function inboxView({ signal }) {
  const list = h("div", { class: "stack" });
  const empty = notice("empty", t("inbox.none"), t("inbox.noneNext"));
  const more = hint(t("inbox.more"));
  const show = keyedList(list, ({ entry }) => pendingCard(entry.run_id, entry, contextOf(entry, signal)));

  function draw({ detail: { pending, hasMore } }) {
    const entries = pending.filter(isMineToDecide);
    show(entries.map((entry) => ({ id: `${entry.run_id} ${entry.id}`, entry })));
    empty.hidden = entries.length > 0;
    more.hidden = !hasMore;
  }

  inbox.addEventListener("change", draw, { signal });
  await readInbox(signal);
  return [title(t("nav.inbox")), list, empty, more];
}

/** Returns a line with the entry's time and a link to its run, if the approver may see that run. */
function contextOf({ run_id: runId, requested_at: since }, signal) {
  const line = hint(moment(since), " · ");
  get(`${RUNS}/${runId}`, signal).then(
    ({ message }) => line.append(h("a", { href: link("run", runId) }, message.slice(0, 200))),
    (error) => error.status === 404 && line.append(t("inbox.anothers")),
  );
  return line;
}
