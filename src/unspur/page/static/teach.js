// Teaching: yes or no for each image. An answer shows at once and is saved behind the scenes. The
// images stay in place until all are answered, so that nothing moves under the pointer.
import { inTurn } from "./state.js";
import { $, $$, askFor, element, forThisServer, remembered, say } from "./talk.js";

const grid = $("#questions");
const concept = grid?.dataset.concept;
// Each image that was answered here, with the answer that it had before.
const given = remembered(forThisServer(`answers:${concept}`), []);
const VALUES = { yes: true, no: false, unsure: "unsure" };
const spelled = (value) => Object.keys(VALUES).find((word) => VALUES[word] === value);
let earlier = [];

const tiles = () => $$(".question", grid);
const tileOf = (id) => $(`[data-id="${id}"]`, grid);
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
  choose(made[0]);
}

async function send(answers) {
  const reply = await askFor(`teach${location.search}`, { concept, answers });
  // The server's templates have escaped every value.
  for (const [id, html] of Object.entries(reply.parts)) $(`#${id}`).innerHTML = html;
  return reply;
}

/** Save an answer so that it can be taken back. Returns the ids to ask about next. */
async function record(id, value) {
  const { before, next } = await send({ [id]: VALUES[value] });
  given.set([...given.get(), { id, before: before[id] }]);
  return next;
}

export function answer(tile, value) {
  if (!tile) return;
  const [id, before] = [Number(tile.dataset.id), tile.dataset.answer];
  show(tile, value);
  const open = tiles().filter((other) => !other.dataset.answer);
  // After the last answer no image is chosen, so that a key pressed early changes nothing.
  chosen()?.classList.remove("chosen");
  choose(open.find((other) => tiles().indexOf(other) > tiles().indexOf(tile)) ?? open[0]);
  return inTurn(async () => {
    const next = await record(id, value).catch((error) => {
      show(tile, before);
      choose(tile);
      throw error;
    });
    if (open.length || !tile.isConnected) return;
    earlier = tiles();
    lay(next);
  });
}

/** Change an answer in the list of earlier ones. */
export const reanswer = (tile, value) =>
  inTurn(async () => {
    const next = await record(tile.dataset.id, value);
    const asked = tileOf(tile.dataset.id);
    if (asked) show(asked, value);
    if (!tiles().length) lay(next);
  });

const takeBack = () =>
  inTurn(async () => {
    const left = given.get();
    if (!left.length) return say("There is no answer to take back.");
    const { id, before } = left.pop();
    const { next } = await send({ [id]: before });
    given.set(left);
    if (!tileOf(id) && before === null) lay([...new Set([Number(id), ...next])].slice(0, 10));
    if (tileOf(id)) show(tileOf(id), spelled(before));
    choose(tileOf(id));
    say("The last answer was taken back.");
  });

/** Move by one image. Before the first come the last images, to correct a slip. */
function move(by) {
  const next = tiles()[tiles().indexOf(chosen()) + by];
  if (next || by > 0 || !earlier.length) return choose(next);
  grid.replaceChildren(...earlier);
  $("#asking").hidden = false;
  choose(earlier.pop());
  earlier = [];
}

export const keys = grid && {
  y: () => answer(chosen(), "yes"),
  n: () => answer(chosen(), "no"),
  x: () => answer(chosen(), "unsure"),
  u: takeBack,
  arrowright: () => move(1),
  arrowleft: () => move(-1),
  backspace: () => move(-1),
};

if (grid) lay(JSON.parse(grid.dataset.ids));
