// The Fix view: held-out images and downloads.
import { inTurn, state, update, watch } from "./state.js";
import { $, ask, askFor, busy, say } from "./talk.js";
import * as work from "./work.js";

const AT_ONCE = 4;

/** Send the form's files, or name a set that the server has, and measure on them. */
export const measure = (form) =>
  busy($("[data-works]", form), async () => {
    const images = [...form.elements.images.files];
    const outputs = form.elements.outputs?.files[0];
    const choice = form.elements.choice?.value || null;
    if (!images.length && !choice) throw new Error("Choose the held-out images first.");
    const named = images.map((file) => [`images/${file.webkitRelativePath || file.name}`, file]);
    if (outputs) named.push([`outputs/${outputs.name}`, outputs]);
    const batch = named.length ? await upload(named) : null;
    await work.start("held-out", { name: form.elements.name.value, choice: images.length ? null : choice, batch });
    $("#result").scrollIntoView();
  });

async function upload(named) {
  const size = named.reduce((sum, [, file]) => sum + file.size, 0);
  const { batch } = await askFor("uploads", { files: named.length, size });
  const left = [...named];
  async function sendAll() {
    for (let next; (next = left.pop()); ) {
      await ask(`uploads/${batch}?${new URLSearchParams({ name: next[0] })}`, next[1]);
      work.show({ step: "Uploading", what: "", done: named.length - left.length, total: named.length });
    }
  }
  await Promise.all(Array.from({ length: AT_ONCE }, sendAll)).finally(() => (left.length = 0));
  return batch;
}

export const removeSet = (button) =>
  inTurn(() => update("held-out/remove", { name: button.dataset.name }));

export const restoreMarks = () => inTurn(() => update("marks/restore", {}));

/** Have the file made first, so that a refusal is a message here and not a failed download. */
export const download = (link) =>
  busy(link, async () => {
    say("Preparing the file…", { stays: true });
    const { name } = await askFor(link.href, {});
    Object.assign(document.createElement("a"), { href: link.href, download: name }).click();
    say(`Downloading ${name}.`);
  });

function showUnnamed(mark) {
  $("#unnamed").hidden = !mark;
  if (!mark) return;
  $("#unnamed span").textContent = `“${mark.title}”`;
  Object.assign($("#unnamed button").dataset, { concept: mark.concept, title: mark.title });
}

if ($("#start")) {
  watch(() => {
    const shortcuts = state.marks.filter((mark) => mark.verdict === "shortcut");
    const titles = [...new Set(shortcuts.map((mark) => mark.title))];
    $("#shortcuts").textContent = titles.map((title) => `“${title}”`).join(", ");
    $("#marked").hidden = $("#start").disabled = !shortcuts.length;
    $("#unmarked").hidden = shortcuts.length > 0;
    showUnnamed(state.unnamed);
    $("#stale").textContent = state.stale ?? "";
    $("#restore").hidden = !state.can_restore;
    $("#start").textContent = state.fix ? "Fix again" : "Fix";
    $("#start").classList.toggle("primary", !state.fix || Boolean(state.stale));
    $("h1").textContent = state.fix ? "Before and after" : "Fix the model";
  });
}
