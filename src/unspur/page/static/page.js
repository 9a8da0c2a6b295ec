// Clicks, keys and forms, sent on to the modules that act on them.
import * as cards from "./cards.js";
import "./current.js";
import * as fix from "./fix.js";
import * as images from "./images.js";
import * as marks from "./marks.js";
import * as names from "./names.js";
import { $, $$, ask, complain, say } from "./talk.js";
import * as teach from "./teach.js";
import * as work from "./work.js";

const { cardOf } = cards;

// The token has been traded for a cookie. Keep it out of the history and off shared screens.
const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
localStorage.setItem("unspur-home", new URL(".", location).pathname); // guard.py says why

const clicks = {
  shortcut: (button) => marks.decide(cardOf(button), "shortcut"),
  fine: (button) => marks.decide(cardOf(button), "fine"),
  clear: (button) => marks.clear(cardOf(button)),
  undo: marks.undo,
  where: (button) => images.where(cardOf(button)),
  open: images.open,
  enlarge: images.enlarge,
  correct: (button) => marks.correct(cardOf(button), button.dataset),
  naming: (button) => names.ask(cardOf(button) ?? button),
  forget: (button) => names.forget(cardOf(button)),
  reanswer: (button) => teach.reanswer(button.closest(".question"), button.dataset.answer),
  locate: images.locate,
  pick: images.pick,
  unpick: images.unpick,
  answer: (button) => teach.answer(button.closest(".question"), button.dataset.answer),
  choose: (button) => teach.choose(button.closest(".question")),
  fix: (button) => work.start("fix", { method: button.dataset.method }),
  revert: (button) => work.start("fix/revert", { fix: button.dataset.fix }),
  probe: (button) => work.start("probe", { concept: cardOf(button).dataset.concept }),
  controls: () => work.start("controls"),
  restore: fix.restoreMarks,
  removeSet: fix.removeSet,
  cancel: work.cancel,
  download: fix.download,
  reload: () => location.reload(),
  help: () => $("#help").showModal(),
};
const forms = { define: images.define, measure: fix.measure, rename: names.rename };
const cardKeys = {
  j: (card) => cards.step(card, 1),
  k: (card) => cards.step(card, -1),
  s: (card) => marks.decide(card, "shortcut"),
  f: (card) => marks.decide(card, "fine"),
  c: marks.clear,
  a: (card) => $("[name=everywhere]", card)?.click(),
  r: (card) => $("[name=reason]", card).focus(),
  w: images.where,
  t: (card) => $("a.teach", card)?.click(),
};
const pageKeys = {
  u: marks.undo,
  "/": () => $("#phrase").select(),
  "?": clicks.help,
  ...teach.keys,
};

function handle(type, attribute, handlers) {
  document.addEventListener(type, async (event) => {
    const control = event.target.closest(`[data-${attribute}]`);
    if (!control) return;
    event.preventDefault();
    // The second half of a double click may land on something that the first half put there.
    if (event.detail > 1) return;
    if (control.ariaDisabled === "true") return;
    try {
      await handlers[control.dataset[attribute]](control);
    } catch (error) {
      complain(error);
    }
  });
}
handle("click", "action", clicks);
handle("submit", "submit", forms);

document.addEventListener("keydown", (event) => {
  const { target } = event;
  // The browser's own undo would take back what was last typed in any box, such as a saved reason.
  const isUndo = (event.ctrlKey || event.metaKey) && ["z", "y"].includes(event.key.toLowerCase());
  if (isUndo && !target.matches("[type=text], [type=search]")) return event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  if (target.matches("[type=text], [type=search], select")) {
    const leaves = event.key === "Escape" || (event.key === "Enter" && cardOf(target));
    if (!leaves || event.isComposing) return;
    event.preventDefault(); // Escape would empty a search box
    target.blur();
    return cardOf(target)?.focus();
  }
  const key = event.key.toLowerCase();
  const card = cardKeys[key] && cards.current();
  if (!card && !pageKeys[key]) return;
  event.preventDefault();
  if (event.repeat && !"jk".includes(key)) return;
  if (!card) return pageKeys[key]();
  if (!card.contains(document.activeElement)) card.focus({ preventScroll: true });
  cardKeys[key](card);
});

document.addEventListener("input", ({ target }) => {
  if (target.name === "reason") marks.type(cardOf(target));
  if (target.name === "everywhere") marks.rescope(cardOf(target));
});
document.addEventListener("focusout", ({ target }) => {
  if (target.name === "reason") marks.saveReason(cardOf(target));
});

$("#filter")?.addEventListener("input", ({ target }) => {
  for (const item of $$(".side li")) {
    item.hidden = !$("span", item).textContent.toLowerCase().includes(target.value.toLowerCase());
  }
});
// Not scrollIntoView, which would move the page as well as the list.
const [list, chosen] = [$(".side ul"), $(".side [aria-current]")];
if (chosen) {
  const [outer, inner] = [list, chosen].map((part) => part.getBoundingClientRect());
  const from = (edge, size) => inner[edge] - outer[edge] + (inner[size] - outer[size]) / 2;
  list.scrollBy(from("left", "width"), from("top", "height"));
}

// Load the text model while the phrase is being typed.
$("#phrase").addEventListener("focus", () => ask("warm", {}).catch(() => {}), { once: true });
$(".search").addEventListener("submit", () => say("Looking…"));
