// Images: where a concept is, why one got its prediction, and picking examples.
import { $, $$, ask, element, keep, recall, say } from "./talk.js";

/** Show the picture at an address, or with none the plain one. */
async function swap(image, address) {
  image.loading = "eager";
  image.src = address ?? image.dataset.plain;
  image.classList.toggle("loading", Boolean(address));
  if (!address) return;
  const drawn = await new Promise((resolve) => {
    image.onload = () => resolve(true);
    image.onerror = () => resolve(false);
  });
  image.classList.remove("loading");
  if (drawn) return;
  image.src = image.dataset.plain;
  say("That could not be drawn. The terminal running the review says why.", { failed: true });
}

const toggle = (button) => (button.ariaPressed = button.ariaPressed !== "true");

export async function where(card) {
  const button = $("[data-action=where]", card);
  if (!button) return;
  const on = toggle(button);
  const images = $$("img[data-heat]", card);
  if (!on) return images.forEach((image) => swap(image));
  say(`Lit areas look most like “${card.dataset.title}”. The map is a rough guide.`);
  images.forEach((image) => image.classList.add("loading"));
  // One at a time: a browser has few connections, and a mark should not wait for one.
  for (const image of images) {
    if (button.ariaPressed === "true") await swap(image, image.dataset.heat);
  }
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
  swap(image, on ? button.dataset.src : null);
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
