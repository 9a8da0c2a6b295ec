// Clicks and keys, sent on to the modules that act on them.
import * as fix from "./fix.js";
import * as images from "./images.js";
import * as marks from "./marks.js";
import { $, $$, ask, complain, say } from "./talk.js";

// The cookie has the token now. Keep it out of the history and off shared screens.
const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

const cardOf = (inside) => inside.closest(".card");

const clicks = {
  shortcut: (button) => marks.decide(cardOf(button), "shortcut"),
  fine: (button) => marks.decide(cardOf(button), "fine"),
  undo: marks.undo,
  where: (button) => images.where(cardOf(button)),
  why: images.why,
  locate: images.locate,
  pick: images.pick,
  unpick: images.unpick,
  fix: fix.start,
  cancel: fix.cancel,
  help: () => $("#help").showModal(),
  copy: async (button) => {
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    say("Copied.");
  },
};

function makeCurrent(card) {
  if (!card) return;
  $(".card.current")?.classList.remove("current");
  card.classList.add("current");
}

const inView = (card) => {
  const { top, bottom } = card.getBoundingClientRect();
  return bottom > 120 && top < innerHeight - 60;
};

// Keys never act on a card that has been scrolled out of sight.
function currentCard() {
  const card = $(".card.current");
  return card && inView(card) ? card : $$(".card").find(inView);
}

function goTo(card) {
  card.focus({ preventScroll: true });
  card.scrollIntoView({ block: "nearest" });
}

function step(card, by) {
  const cards = $$(".card");
  goTo(cards[cards.indexOf(card) + by] ?? card);
}

const cardKeys = {
  j: (card) => step(card, 1),
  k: (card) => step(card, -1),
  s: (card) => marks.decide(card, "shortcut"),
  f: (card) => marks.decide(card, "fine"),
  a: (card) => $("[name=everywhere]", card)?.click(),
  r: (card) => $("[name=reason]", card).focus(),
  w: images.where,
};
const pageKeys = { u: marks.undo, "/": () => $("#phrase").select(), "?": clicks.help };

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-action]");
  try {
    if (button) await clicks[button.dataset.action](button);
  } catch (error) {
    complain(error);
  }
});

document.addEventListener("keydown", (event) => {
  const { target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  if (target.matches("[type=text], [type=search]")) {
    if (cardOf(target) && ["Enter", "Escape"].includes(event.key)) cardOf(target).focus();
    return;
  }
  const key = event.key.toLowerCase();
  const card = cardKeys[key] && currentCard();
  if (!card && !pageKeys[key]) return;
  event.preventDefault();
  if (event.repeat && !"jk".includes(key)) return;
  if (!card) return pageKeys[key]();
  if (!card.contains(document.activeElement)) goTo(card);
  cardKeys[key](card);
});

document.addEventListener("focusin", ({ target }) => makeCurrent(cardOf(target)));
document.addEventListener("change", ({ target }) => cardOf(target) && marks.amend(cardOf(target)));
makeCurrent($(".card"));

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
