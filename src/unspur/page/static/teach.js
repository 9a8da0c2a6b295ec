// Teaching: yes or no for each image. An answer shows at once and is saved behind the scenes. The
// images stay in place until all are answered, so that nothing moves under the pointer.
import { inTurn } from "./state.js";
import { $, $$, askFor, element, forThisServer, remembered } from "./talk.js";

const grid = $("#questions");
const concept = grid?.dataset.concept;
const skipped = remembered(forThisServer(`skipped:${concept}`), []);
let earlier = [];

const tiles = () => $$(".question", grid);
const chosen = () => $(".question.chosen", grid);

export function choose(tile) {
  if (!tile) return;
  chosen()?.classList.remove("chosen");
  tile.classList.add("chosen");
  const { id } = tile.dataset;
  // The thumbnail is here already, and stands in until the large image comes.
  $("#closer").style.backgroundImage = `url("image/${id}")`;
  const large = element("img", { src: `image/${id}?large=true`, alt: "The image in question" });
  $("#closer").replaceChildren(large);
}

function show(tile, answer) {
  if (answer) tile.dataset.answer = answer;
  else delete tile.dataset.answer;
  for (const button of $$("[data-answer]", tile)) {
    button.ariaPressed = button.dataset.answer === answer;
  }
}

function lay(ids) {
  const made = ids.map((id) => {
    const tile = $("#question").content.firstElementChild.cloneNode(true);
    tile.dataset.id = id;
    $("img", tile).src = `image/${id}`;
    return tile;
  });
  grid.replaceChildren(...made);
  $("#asking").hidden = !ids.length;
  $("#enough").hidden = ids.length > 0;
  choose(made[0]);
}

async function send(answers) {
  const reply = await askFor("teach", { concept, answers, skip: skipped.get() });
  $("#taught").innerHTML = reply.html; // the server's template has escaped every value
  return reply.next;
}

export function answer(tile, value) {
  if (!tile) return;
  const [id, before] = [Number(tile.dataset.id), tile.dataset.answer];
  show(tile, value);
  const others = skipped.get().filter((other) => other !== id);
  skipped.set(value === "unsure" ? [...others, id] : others);
  const open = tiles().filter((other) => !other.dataset.answer);
  // After the last answer no image is chosen, so that a key pressed early changes nothing.
  chosen()?.classList.remove("chosen");
  choose(open.find((other) => tiles().indexOf(other) > tiles().indexOf(tile)) ?? open[0]);
  return inTurn(async () => {
    const next = await send({ [id]: { yes: true, no: false, unsure: null }[value] }).catch((error) => {
      show(tile, before);
      choose(tile);
      throw error;
    });
    if (open.length || !tile.isConnected) return;
    earlier = tiles();
    lay(next);
  });
}

/** Move by one image. Before the first come the last images, to correct a slip. */
function move(by) {
  const next = tiles()[tiles().indexOf(chosen()) + by];
  if (next || by > 0 || !earlier.length) return choose(next);
  grid.replaceChildren(...earlier);
  [$("#asking").hidden, $("#enough").hidden] = [false, true];
  choose(earlier.pop());
  earlier = [];
}

export const keys = grid && {
  y: () => answer(chosen(), "yes"),
  n: () => answer(chosen(), "no"),
  x: () => answer(chosen(), "unsure"),
  arrowright: () => move(1),
  arrowleft: () => move(-1),
  backspace: () => move(-1),
};

if (grid) lay(JSON.parse(grid.dataset.ids));
