// Marks: showing them on the cards, changing them, and undo.
// Only changes are sent, never the whole list, so two tabs and the CLI keep each other's marks.
import { $, $$, ask, complain, element, keep, recall, say } from "./talk.js";

let state = JSON.parse($("#state").textContent);
let queue = Promise.resolve();
let waiting = 0;
let painted = new WeakMap();

// One request at a time, so that each step sees the result of the one before it. Painting waits
// for the last, or it would overwrite a tick or a reason that a later step has yet to read.
function inTurn(step) {
  waiting += 1;
  queue = queue
    .then(step)
    .catch((error) => {
      painted = new WeakMap();
      complain(error);
    })
    .then(() => --waiting || paint());
  return queue;
}

// A class's own mark comes before one for every class.
function markFor(card, isAbout) {
  const marks = state.marks.filter((mark) => isAbout(mark, card.dataset.concept));
  const inScope = (name) => marks.find((mark) => mark.class_name === name);
  return inScope(card.dataset.class) ?? inScope(null);
}

const markOn = (card) =>
  markFor(card, (mark, concept) => mark.concept.toLowerCase() === concept.toLowerCase());
const markReaching = (card) => markFor(card, (mark, concept) => mark.reaches.includes(concept));
const scope = (mark) => (mark.class_name === null ? "every class" : `“${mark.class_name}”`);

function drafted(card, verdict) {
  const everywhere = $("[name=everywhere]", card)?.checked ?? true;
  return {
    concept: card.dataset.concept,
    title: card.dataset.title,
    class_name: everywhere ? null : card.dataset.class,
    verdict,
    reason: $("[name=reason]", card).value.trim(),
    examples: ($("#examples")?.dataset.ids ?? "").split(",").filter(Boolean).map(Number),
  };
}

async function save(address, body) {
  state = await (await ask(address, body)).json();
}

async function change({ put, drop }) {
  await save("marks", { put, drop });
  keep("undo", [...recall("undo"), state.step]);
  const what = { shortcut: "is marked as a shortcut", fine: "is marked as fine" }[put?.verdict];
  const mark = put ?? drop;
  const text = `“${mark.title}” ${what ?? "is no longer marked"} for ${scope(mark)}.`;
  const saved = state.marks.find((m) => m.concept === put?.concept && m.class_name === put.class_name);
  const others = saved?.reaches.filter((concept) => concept !== saved.concept).length;
  say(others ? `${text} That covers ${others} more like it.` : text, { undo: true });
}

/** Give a card a verdict, or take it back if the card has it already. */
export const decide = (card, verdict) =>
  inTurn(() => {
    const mark = markOn(card);
    return change(mark?.verdict === verdict ? { drop: mark } : { put: drafted(card, verdict) });
  });

/** Save a marked card's new reason or scope. */
export const amend = (card) =>
  inTurn(() => {
    const mark = markOn(card);
    if (!mark) return;
    const next = drafted(card, mark.verdict);
    if (next.class_name !== mark.class_name) return change({ put: next, drop: mark });
    if (next.reason !== mark.reason) return change({ put: next });
  });

export const undo = () =>
  inTurn(async () => {
    const steps = recall("undo");
    if (!steps.length) return say("There is nothing to undo.");
    await save("marks/undo", { step: steps.pop() });
    keep("undo", steps);
    say("Undone.", { undo: steps.length > 0 });
  });

/** Resolves once every change so far is saved. */
export const settled = () => queue;

function paintCard(card) {
  const mark = markOn(card);
  const deciding = mark ?? markReaching(card);
  // Leave a card alone unless its mark changed: someone may be typing in it.
  const signature = JSON.stringify(deciding ?? null);
  if (painted.get(card) === signature) return;
  painted.set(card, signature);
  if (deciding) card.dataset.verdict = deciding.verdict;
  else delete card.dataset.verdict;
  const verdict = { shortcut: "Shortcut", fine: "Fine" }[deciding?.verdict];
  const how = mark
    ? `for ${mark.class_name === null ? "every" : "this"} class`
    : `through “${deciding?.title}”`;
  $(".verdict", card).textContent = deciding ? `✓ ${verdict} ${how}` : "";
  for (const button of $$(".verdicts button", card)) {
    button.ariaPressed = button.dataset.action === mark?.verdict;
  }
  const [reason, everywhere] = [$("[name=reason]", card), $("[name=everywhere]", card)];
  if (reason !== document.activeElement) reason.value = mark?.reason ?? "";
  if (everywhere) everywhere.checked = mark?.class_name === null;
}

function chip(mark) {
  const text = `${mark.verdict} for ${mark.class_name ?? "every class"}`;
  const remove = element("button", {
    type: "button",
    ariaLabel: `Remove the mark: ${mark.title}, ${text}`,
    textContent: "×",
    onclick: () => inTurn(() => change({ drop: mark })),
  });
  const href = `search?${new URLSearchParams({ q: mark.concept })}`;
  const parts = [element("a", { href }, mark.title), element("span", {}, text), remove];
  const item = element("li", { title: mark.reason }, ...parts);
  item.dataset.verdict = mark.verdict;
  return item;
}

function paint() {
  $$(".card").forEach(paintCard);
  const shortcuts = state.marks.filter((mark) => mark.verdict === "shortcut").length;
  Object.assign($("#tally"), { textContent: `${shortcuts} marked`, hidden: !shortcuts });
  for (const count of $$(".side .count")) {
    const left = state.unanswered[count.dataset.index];
    Object.assign(count, { textContent: left || "✓", title: `${left || "None"} left to review` });
    count.classList.toggle("done", !left);
  }
  const list = $("#marks");
  if (!list) return;
  const signature = JSON.stringify(state.marks);
  if (painted.get(list) !== signature) list.replaceChildren(...state.marks.map(chip));
  painted.set(list, signature);
  $("#start").disabled = !shortcuts;
  $("#unmarked").hidden = shortcuts > 0;
  $("#stale").hidden = !state.stale;
}

// Pick up what other tabs and the CLI have marked.
function refresh() {
  if (document.hidden) return;
  inTurn(async () => {
    const response = await ask("marks").catch(() => null);
    if (response) state = await response.json();
  });
}

paint();
setInterval(refresh, 3000);
document.addEventListener("visibilitychange", refresh);
addEventListener("pageshow", (event) => event.persisted && refresh());
