// Images: where a concept is, why one got its prediction, and picking examples.
import { $, $$, ask, element, keep, recall, say } from "./talk.js";

function swap(image, address) {
  image.classList.add("loading");
  image.onload = () => image.classList.remove("loading");
  image.onerror = () => {
    image.onerror = null;
    image.src = image.dataset.plain;
    say("That could not be drawn. The terminal running the review says why.", { failed: true });
  };
  image.src = address;
}

const toggle = (button) => (button.ariaPressed = button.ariaPressed !== "true");

export function where(card) {
  const button = $("[data-action=where]", card);
  if (!button) return;
  const on = toggle(button);
  for (const image of $$("img[data-heat]", card)) {
    swap(image, on ? image.dataset.heat : image.dataset.plain);
  }
  if (on) say(`Lit areas look most like “${card.dataset.title}”. The map is a rough guide.`);
}

export async function why(button) {
  const dialog = $("#why");
  const image = $("img", button);
  image.classList.add("loading");
  try {
    // The server's template has escaped every value.
    dialog.innerHTML = await (await ask(`why/${button.dataset.id}`)).text();
  } finally {
    image.classList.remove("loading");
  }
  paintPicks();
  dialog.showModal();
}

export function locate(button) {
  const on = toggle(button);
  for (const other of $$("[data-action=locate]")) other.ariaPressed = on && other === button;
  const image = $(".stage img");
  swap(image, on ? button.dataset.src : image.dataset.plain);
}

export function pick(button) {
  const picks = new Set(recall("picks"));
  if (!picks.delete(button.dataset.id)) picks.add(button.dataset.id);
  keep("picks", [...picks]);
  button.closest("dialog")?.close();
  paintPicks();
}

export function unpick() {
  keep("picks", []);
  paintPicks();
}

function paintPicks() {
  const picks = recall("picks");
  for (const button of $$("[data-action=pick]")) {
    button.ariaPressed = picks.includes(button.dataset.id);
  }
  $("#tray").hidden = !picks.length;
  $("#picked").replaceChildren(
    ...picks.flatMap((id) => [
      element("img", { src: `image/${id}`, alt: "A picked image" }),
      element("input", { type: "hidden", name: "example", value: id }),
    ]),
  );
}

// The picks are used up once their concept is on screen, and not before: its name may be refused.
if ($("#examples")?.dataset.ids) keep("picks", []);
paintPicks();
