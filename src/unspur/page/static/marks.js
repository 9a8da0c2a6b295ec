// Marks: showing them on the cards, changing them, and undo.
// Only the field that changed is sent, and the server applies it to the marks as they are then.
import { inTurn, state, stopped, update, watch } from "./state.js";
import { $, $$, ask, element, forThisServer, remembered, say } from "./talk.js";

const steps = remembered(forThisServer("undo"), []);
// Reasons that are typed and not yet saved, each with the reason that it was typed over.
const drafts = remembered(`${state.run}:reasons`, {});
const painted = new WeakMap();

const cards = () => $$(".card:has(.decision)");
const keyOf = (card) => JSON.stringify([card.dataset.concept, card.dataset.class]);
const draftOf = (card) => drafts.get()[keyOf(card)];
const setDraft = (card, draft) => drafts.set({ ...drafts.get(), [keyOf(card)]: draft });

// A class's own mark comes before one for every class.
function markFor(card, isAbout) {
  const marks = state.marks.filter((mark) => isAbout(mark, card.dataset.concept));
  const inScope = (name) => marks.find((mark) => mark.class_name === name);
  return inScope(card.dataset.class) ?? inScope(null);
}

const markOn = (card) =>
  markFor(card, (mark, concept) => mark.concept.toLowerCase() === concept.toLowerCase());
const markReaching = (card) => markFor(card, (mark, concept) => mark.reaches.includes(concept));

const edit = (card, fields) => ({
  concept: card.dataset.concept,
  class_name: card.dataset.class ?? null,
  ...draftOf(card),
  ...fields,
});

async function change(card, fields) {
  const sent = edit(card, fields);
  painted.delete(card);
  const { step, said } = await update("marks", sent);
  const typed = draftOf(card);
  if (typed && markOn(card)) {
    const typedOn = typed.reason !== sent.reason;
    setDraft(card, typedOn ? { ...typed, old_reason: sent.reason ?? typed.old_reason } : undefined);
  }
  if (step === null) return;
  steps.set([...steps.get(), step]);
  say(said, { undo: true });
}

/** Mark a card. Marking it twice changes nothing, so a double click is harmless. */
export const decide = (card, verdict) =>
  inTurn(() => {
    const everywhere = !markOn(card) && $("[name=everywhere]", card)?.checked;
    return change(card, { verdict, ...(everywhere && { everywhere }) });
  });

/** Unmark a card. Its reason stays in the box, for the next mark. */
export const clear = (card) =>
  inTurn(async () => {
    const reason = draftOf(card)?.reason ?? markOn(card)?.reason;
    await change(card, { verdict: "none" });
    if (reason) setDraft(card, { reason, old_reason: "" });
  });

/** Say that one of a card's pictures does, or does not, show its concept after all. */
export const correct = (card, { id, shows }) =>
  inTurn(async () => {
    const { concept, title } = card.dataset;
    const { before } = await update("answers", { concept, answers: { [id]: shows === "true" } });
    steps.set([...steps.get(), { concept, answers: before }]);
    say(`Noted: that image ${shows === "true" ? "shows" : "does not show"} “${title}”.`, { undo: true });
  });

/** Save a marked card's scope. On an unmarked one, the tick waits for a mark. */
export function rescope(card) {
  const everywhere = $("[name=everywhere]", card).checked;
  return inTurn(() => markOn(card) && change(card, { everywhere }));
}

export function type(card) {
  const box = $("[name=reason]", card);
  setDraft(card, { old_reason: box.defaultValue, ...draftOf(card), reason: box.value });
}

const hasUnsaved = (card) => draftOf(card) && markOn(card);
export const saveReason = (card) => inTurn(() => hasUnsaved(card) && change(card, {}));

export const undo = () =>
  inTurn(async () => {
    const left = steps.get();
    if (!left.length) return say("There is nothing to undo.");
    const step = left.pop();
    const undoing = step.answers ? update("answers", step) : update("marks/undo", { step });
    const { said = "The correction was taken back." } = await undoing;
    steps.set(left);
    say(said, { undo: left.length > 0 });
  });

function paintCard(card) {
  const mark = markOn(card);
  const deciding = mark ?? markReaching(card);
  const [box, draft] = [$("[name=reason]", card), draftOf(card)];
  box.defaultValue = mark?.reason ?? "";
  const reason = draft?.reason ?? box.defaultValue;
  if (box.value !== reason) box.value = reason;
  // Leave the rest alone unless the mark changed: a tick may be waiting for its mark.
  const signature = JSON.stringify(deciding ?? null);
  if (painted.get(card) === signature) return;
  painted.set(card, signature);
  if (deciding) card.dataset.verdict = deciding.verdict;
  else delete card.dataset.verdict;
  const verdict = { shortcut: "Shortcut", fine: "Fine" }[deciding?.verdict];
  const how = mark
    ? `for ${mark.class_name === null ? "every" : "this"} class`
    : `through “${deciding?.title}”`;
  $(".marked", card).textContent = deciding ? `✓ ${verdict} ${how}` : "";
  for (const button of $$(".choices button", card)) {
    button.ariaPressed = button.dataset.action === mark?.verdict;
  }
  $("[data-action=clear]", card).hidden = !mark;
  const everywhere = $("[name=everywhere]", card);
  if (everywhere) everywhere.checked = mark?.class_name === null;
}

export function paint() {
  cards().forEach(paintCard);
  const shortcuts = state.marks.filter((mark) => mark.verdict === "shortcut").length;
  const noun = element("span", {}, shortcuts === 1 ? " shortcut" : " shortcuts");
  $("#tally").replaceChildren(String(shortcuts), noun);
  $("#tally").hidden = !shortcuts;
  $("#outdated").hidden = !state.stale;
  for (const count of $$(".side .count")) {
    const left = state.unanswered[count.dataset.index];
    Object.assign(count, { textContent: left || "✓", title: `${left || "None"} left to review` });
    count.classList.toggle("done", !left);
  }
  const left = state.unanswered.reduce((sum, count) => sum + count, 0);
  for (const part of $$("[data-reviewed]")) {
    part.hidden = part.dataset.reviewed !== (left ? "some" : "all");
  }
  for (const part of $$("[data-left]")) part.textContent = left;
  for (const link of $$("[data-next]")) link.href = state.next ?? "./";
}

// A reason that a reload or a failed save left behind is sent again, but not in a tight loop.
let tried = 0;
watch(() => {
  paint();
  if (stopped || Date.now() - tried < 1500) return;
  tried = Date.now();
  const isLeft = (card) => hasUnsaved(card) && $("[name=reason]", card) !== document.activeElement;
  cards().filter(isLeft).forEach(saveReason);
});
// Not in turn: the page may be gone before the queue moves. Sending a reason twice is harmless.
addEventListener("pagehide", () => {
  for (const card of cards().filter(hasUnsaved)) ask("marks", edit(card, {})).catch(() => {});
});
