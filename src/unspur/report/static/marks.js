// Marks: showing them on the cards, changing them, and undo.
// Only changes are sent, never the whole list, so two tabs and the CLI keep each other's marks.
import { $, $$, ask, complain, element, keep, recall, say } from "./talk.js";

let state = JSON.parse($("#state").textContent);
let queue = Promise.resolve();

// One request at a time, so that each step sees the result of the one before it.
const inTurn = (step) => (queue = queue.then(step).catch(complain));

const markAt = (concept, className) =>
  state.marks.find((mark) => mark.concept === concept && mark.class_name === className);
const markOn = ({ dataset }) =>
  markAt(dataset.concept, dataset.class ?? null) ?? markAt(dataset.concept, null);
const scope = (mark) => (mark.class_name === null ? "every class" : `“${mark.class_name}”`);
const without = (mark) => ({ ...mark, verdict: null });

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

async function save(changes) {
  const saved = await (await ask("marks", { changes })).json();
  state = saved;
  paint();
  return saved;
}

async function change(changes) {
  const saved = await save(changes);
  keep("undo", [...recall("undo"), saved.undo].slice(-100));
  const last = changes.at(-1);
  const what = { shortcut: "is marked as a shortcut", fine: "is marked as fine" }[last.verdict];
  const text = `“${last.title}” ${what ?? "is no longer marked"} for ${scope(last)}.`;
  say([text, ...saved.notes].join(" "), { undo: true });
}

/** Give a card a verdict, or take it back if the card has it already. */
export const decide = (card, verdict) =>
  inTurn(() => {
    const mark = markOn(card);
    return change([mark?.verdict === verdict ? without(mark) : drafted(card, verdict)]);
  });

/** Save a marked card's new reason or scope. */
export const amend = (card) =>
  inTurn(() => {
    const mark = markOn(card);
    if (!mark) return;
    const next = drafted(card, mark.verdict);
    if (next.class_name !== mark.class_name) return change([next, without(mark), next]);
    if (next.reason !== mark.reason) return change([next]);
  });

export const undo = () =>
  inTurn(async () => {
    const steps = recall("undo");
    if (!steps.length) return say("There is nothing to undo.");
    await save(steps.pop());
    keep("undo", steps);
    say("Undone.", { undo: steps.length > 0 });
  });

/** Resolves once every change so far is saved. */
export const settled = () => queue;

const painted = new WeakMap();

function paintCard(card) {
  const mark = markOn(card);
  // Leave a card alone unless its mark changed: someone may be typing in it.
  const signature = JSON.stringify(mark);
  if (painted.get(card) === signature) return;
  painted.set(card, signature);
  if (mark) card.dataset.verdict = mark.verdict;
  else delete card.dataset.verdict;
  const verdict = { shortcut: "Shortcut", fine: "Fine" }[mark?.verdict];
  const badge = mark && `✓ ${verdict} for ${mark.class_name === null ? "every" : "this"} class`;
  $(".verdict", card).textContent = badge ?? "";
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
    onclick: () => inTurn(() => change([without(mark)])),
  });
  const parts = [element("b", {}, mark.title), element("span", {}, text), remove];
  const item = element("li", { title: mark.reason }, ...parts);
  item.dataset.verdict = mark.verdict;
  return item;
}

function paint() {
  $$(".card").forEach(paintCard);
  const shortcuts = state.marks.filter((mark) => mark.verdict === "shortcut").length;
  const title = `Shortcuts marked: ${shortcuts}`;
  Object.assign($("#tally"), { textContent: shortcuts, hidden: !shortcuts, title });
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
    if (!response) return;
    state = await response.json();
    paint();
  });
}

paint();
setInterval(refresh, 3000);
document.addEventListener("visibilitychange", refresh);
addEventListener("pageshow", (event) => event.persisted && refresh());
