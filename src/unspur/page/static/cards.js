// Which card the keys act on, and moving between cards and pages.
import { $, $$, forThisServer, remembered } from "./talk.js";

// The address of the card that was current when the person last left the cards.
const left = remembered(forThisServer("place"), "./");

function withoutToken() {
  const query = new URLSearchParams(location.search);
  query.delete("token");
  return query.size ? `?${query}` : "";
}

export const cardOf = (inside) => inside.closest(".card");

export function makeCurrent(card) {
  if (!card) return;
  $(".card.current")?.classList.remove("current");
  card.classList.add("current");
  if (card.closest("#cards")) left.set(`./${withoutToken()}#${card.id}`);
}

/** How much of a card is on screen, out of what could be. */
function shareInView(card) {
  const { top, bottom, height } = card.getBoundingClientRect();
  const below = Math.max(0, $(".top").getBoundingClientRect().bottom);
  const seen = Math.min(bottom, innerHeight) - Math.max(top, below);
  return Math.max(0, seen) / Math.min(height, innerHeight - below);
}

/** The chosen card for as long as it is in full view, and otherwise the one most in view. */
export function current() {
  const chosen = $(".card.current");
  if (chosen && shareInView(chosen) > 0.95) return chosen;
  const shares = $$(".card").map(shareInView);
  const most = Math.max(...shares);
  return most > 0 ? $$(".card")[shares.indexOf(most)] : undefined;
}

export function goTo(card) {
  card.focus({ preventScroll: true });
  card.scrollIntoView({ block: card.offsetHeight > innerHeight - 100 ? "start" : "nearest" });
}

/** Go on by one card, or back. Past a page's last card comes the next page. */
export function step(card, by) {
  const cards = $$(".card");
  const next = cards[cards.indexOf(card) + by];
  const link = $(by > 0 ? "a[rel=next]" : "a[rel=prev]");
  if (next) goTo(next);
  else if (link) location.assign(link.href + (by > 0 ? "" : "#last"));
  else if (by > 0) $(".pager .primary")?.focus();
}

addEventListener("scroll", () => makeCurrent(current()), { passive: true });
document.addEventListener("focusin", ({ target }) => makeCurrent(cardOf(target)));
makeCurrent($(".card"));

/** An address may name a card by its number, or ask for the last. */
function goToNamed() {
  const card = location.hash === "#last" ? $$(".card").at(-1) : document.getElementById(location.hash.slice(1));
  if (card?.matches(".card")) goTo(card);
}
addEventListener("hashchange", goToNamed);
goToNamed();
for (const link of $$("[data-back]")) link.href = left.get();
