// Files: attaching them to a question, and looking at those of a run.

import { at, call, post, request } from "./api.js";
import { fill, h, sleep } from "./dom.js";
import { guarded } from "./forms.js";
import { fileSize, t } from "./language.js";
import { markdown } from "./markdown.js";
import { button, hint, longText } from "./parts.js";
import { problem, reworded } from "./problems.js";

const FILES = "api/files";
const PREVIEW_BYTES = 200_000;
const PREVIEW_ROWS = 200;
// Not SVG, which can hold a script: that is shown as text.
const IMAGE = /^image\/(png|jpeg|gif|webp)$/;
const TEXT = /^text\/|json|xml|yaml/;

/** The files that go with a question. Each is uploaded as it is chosen, dropped or pasted. */
export class Attachments {
  #list = h("ul", { class: "chips" });
  #outlet = h("div", { class: "outlet" });
  #picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => this.#pick() });
  #uploads = new Set();
  #draft;
  button = button(t("files.attach"), () => this.#picker.click(), { title: t("files.how") });
  element = h("div", { class: "attachments" }, this.#list, this.#outlet, this.#picker);

  constructor(draft) {
    this.#draft = draft;
    this.#list.append(...this.#files.map((file) => this.#chip(file)));
  }

  /** Takes the files that are dropped on a form, or pasted into it. */
  listenOn(form) {
    const take = (event, files) => {
      if (!files.length || this.button.hidden) return;
      event.preventDefault();
      for (const file of files) this.#add(file);
    };
    form.addEventListener("drop", (event) => take(event, event.dataTransfer.files));
    // Cells or paragraphs from an office program come with a picture of themselves, and are meant as text.
    const isText = ({ types }) => types.includes("text/plain") && types.includes("text/html");
    form.addEventListener("paste", (event) => isText(event.clipboardData) || take(event, event.clipboardData.files));
    for (const [name, isOver] of [
      ["dragover", true],
      ["dragleave", false],
      ["drop", false],
    ]) {
      form.addEventListener(name, () => form.classList.toggle("dropping", isOver));
    }
  }

  /** Returns the files' ids once the uploads end. Throws if one fails, so the question is not sent without it. */
  async ids() {
    if ((await Promise.all(this.#uploads)).includes(false)) throw new DOMException("An upload failed.", "AbortError");
    return this.#files.map((file) => file.id);
  }

  get #files() {
    return this.#draft.get("files") ?? [];
  }

  #pick() {
    for (const file of this.#picker.files) this.#add(file);
    this.#picker.value = "";
  }

  #add(file) {
    const upload = this.#upload(file).finally(() => this.#uploads.delete(upload));
    this.#uploads.add(upload);
  }

  async #upload(chosen) {
    const waiting = this.#list.appendChild(h("li", {}, chosen.name, h("small", {}, t("files.uploading"))));
    const body = new FormData();
    body.append("file", chosen);
    if (!this.#uploads.size) fill(this.#outlet);
    try {
      const file = await post(FILES, body);
      this.#draft.set({ files: [...this.#files, file] });
      waiting.replaceWith(this.#chip(file));
      return true;
    } catch (error) {
      waiting.remove();
      this.#outlet.append(problem(error, t("files.notAttached", chosen)));
      return false;
    }
  }

  #chip(file) {
    const remove = () => {
      this.#draft.set({ files: this.#files.filter(({ id }) => id !== file.id) });
      chip.remove();
      this.button.focus();
      // Where this fails, the file merely stays among the caller's uploads.
      call("DELETE", at(FILES, file.id)).catch(() => {});
    };
    const about = h("small", {}, fileSize(file.size), file.warning && ` · ${t("files.partly")}`);
    const chip = h(
      "li",
      { title: file.warning },
      file.name,
      about,
      button("×", remove, { "aria-label": t("files.remove", file) }),
    );
    return chip;
  }
}

// A file that is dropped beside a form would otherwise replace the page.
for (const name of ["dragover", "drop"]) {
  addEventListener(name, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}

export function fileList(files) {
  return files?.length > 0 && h("ul", { class: "files" }, files.map(fileRow));
}

function fileRow(file) {
  const outlet = h("div", { class: "outlet" });
  const preview = h("div", { class: "preview", hidden: true });
  const content = async () => (await request("GET", at(FILES, file.id, "content"))).blob();

  const toggle = guarded(outlet, async ({ target }) => {
    if (!preview.firstChild) fill(preview, await previewOf(file, await content()));
    target.ariaExpanded = !(preview.hidden = !preview.hidden);
  });
  const download = guarded(outlet, async () => save(file.name, await content()));
  const hasPreview = IMAGE.test(file.media_type) || TEXT.test(file.media_type);
  const about = [fileSize(file.size), file.agent, file.warning && reworded(file.warning)].filter(Boolean).join(" · ");
  const head = h(
    "div",
    {},
    h("span", {}, h("b", {}, file.name), " ", h("small", {}, about)),
    hasPreview &&
      button(t("files.preview"), toggle, { "aria-expanded": "false", "aria-label": t("files.previewOf", file) }),
    button(t("files.download"), download, { "aria-label": t("files.downloadOf", file) }),
  );
  return h("li", {}, head, outlet, preview);
}

async function previewOf({ name, media_type: type, size }, bytes) {
  if (IMAGE.test(type)) {
    const src = URL.createObjectURL(new Blob([bytes], { type }));
    return h("img", { src, alt: name, onload: () => URL.revokeObjectURL(src) });
  }
  const text = await bytes.slice(0, PREVIEW_BYTES).text();
  const rows = type === "text/csv" && rowsOf(text);
  const isCut = size > PREVIEW_BYTES || rows.length > PREVIEW_ROWS;
  const shown = rows ? table(rows.slice(0, PREVIEW_ROWS)) : type === "text/markdown" ? markdown(text) : longText(text);
  return [shown, isCut && hint(t("files.onlyStart"))];
}

/** Parses CSV, and detects the delimiter from the first line. */
function rowsOf(text) {
  const between = text.match(/^(?:"[^"]*"|[^,;\t\n"])*([,;\t])/)?.[1] ?? ",";
  const cells = new RegExp(`(?:"((?:[^"]|"")*)"|([^${between}\\r\\n]*))(${between}|\\r\\n?|\\n|$)`, "gy");
  const rows = [[]];
  for (const [, quoted, bare, end] of text.trimEnd().matchAll(cells)) {
    rows.at(-1).push(quoted?.replaceAll('""', '"') ?? bare);
    if (!end) break;
    if (end !== between) rows.push([]);
  }
  return rows;
}

function table([head, ...rows]) {
  const row = (cells, tag) =>
    h(
      "tr",
      {},
      cells.map((cell) => h(tag, {}, cell)),
    );
  return h(
    "table",
    { tabindex: 0 },
    h("thead", {}, row(head, "th")),
    h(
      "tbody",
      {},
      rows.map((cells) => row(cells, "td")),
    ),
  );
}

export function save(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  sleep(60_000).then(() => URL.revokeObjectURL(href));
}
