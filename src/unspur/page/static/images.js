// Images: where a concept is, why one got its prediction, and picking examples.
import { $, $$, askFor, busy, element, fill, forThisServer, remembered, say } from "./talk.js";

const picked = remembered(forThisServer("picks"), []);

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

/** Open the dialog on what a button's address gives: an image explained, or an experiment. */
export const open = (button) =>
  busy(button, async () => {
    // The first answer waits for the model to load.
    const slow = setTimeout(() => say("Asking the model…", { stays: true }), 1000);
    await fill($("#why"), button.dataset.opens).finally(() => clearTimeout(slow));
    $("#toast").hidden = true;
    paintPicks();
    if (!$("#why").open) $("#why").showModal();
  });

/** Show a picture large, beside the other of its pair if it has one. */
export function enlarge(button) {
  const shots = $$(".shot", button.closest(".pair") ?? button.closest(".shot").parentElement);
  const copies = shots.map((shot) => {
    const parts = $$("img, figcaption", shot).map((part) => part.cloneNode(true));
    return element("figure", { className: "shot" }, ...parts);
  });
  $("#enlarged > div").replaceChildren(...copies);
  $("#enlarged").showModal();
}

export function locate(button) {
  const on = toggle(button);
  const stage = button.closest(".stage");
  for (const other of $$("[data-action=locate]", stage)) other.ariaPressed = on && other === button;
  swap($("img", stage), on ? button.dataset.src : null);
}

export function pick(button) {
  const picks = new Set(picked.get());
  if (!picks.delete(button.dataset.id)) picks.add(button.dataset.id);
  picked.set([...picks]);
  button.closest("dialog")?.close();
  paintPicks();
}

export function unpick() {
  picked.set([]);
  paintPicks();
}

/** Make a concept of the picks. They are kept until that has worked: its name may be refused. */
export const define = (form) =>
  busy($(".primary", form), async () => {
    const { name } = form.elements;
    try {
      const body = { name: name.value, images: picked.get().map(Number) };
      const { concept } = await askFor("concepts", body);
      unpick();
      location.assign(`teach?${new URLSearchParams({ concept })}`);
    } catch (error) {
      name.select();
      throw error;
    }
  });

function paintPicks() {
  const picks = picked.get();
  for (const button of $$("[data-action=pick]")) {
    button.ariaPressed = picks.includes(button.dataset.id);
  }
  $("#tray").hidden = !picks.length;
  const shown = picks.map((id) => element("img", { src: `image/${id}`, alt: "A picked image" }));
  $("#picked").replaceChildren(...shown);
}

// An image that cannot be read gives way to words, and the page says what to do about it.
function missing(image) {
  if (image.dataset.plain && image.getAttribute("src") !== image.dataset.plain) return;
  if (!image.dataset.optional) $("#missing").hidden = false;
  image.replaceWith(element("span", { className: "lost" }, "No picture"));
}

document.addEventListener("error", ({ target }) => target.matches?.("img") && missing(target), true);
for (const image of $$("img")) {
  if (image.complete && image.currentSrc && !image.naturalWidth) missing(image);
}
// The dock floats over the page, so the page needs that much more room below its last control.
new ResizeObserver(([{ contentRect }]) =>
  document.documentElement.style.setProperty("--dock", `${contentRect.height}px`),
).observe($(".dock"));
paintPicks();
