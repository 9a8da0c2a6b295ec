// Giving a concept another title, and deleting one that the person made.
import { inTurn, update } from "./state.js";
import { $, say } from "./talk.js";

const dialog = $("#naming");
const problem = $(".notice", dialog);

export function ask(card) {
  const { concept, name } = $("form", dialog).elements;
  concept.value = card.dataset.concept;
  name.value = card.dataset.title;
  problem.hidden = true;
  dialog.showModal();
  name.select();
}

export const rename = (form) =>
  inTurn(() =>
    update("concepts/rename", Object.fromEntries(new FormData(form))).then(
      () => dialog.close(),
      (error) => Object.assign(problem, { textContent: error.message, hidden: false }),
    ),
  );

export const forget = (card) =>
  inTurn(async () => {
    await update("concepts/forget", { concept: card.dataset.concept });
    say(`“${card.dataset.title}” is deleted.`);
  });
