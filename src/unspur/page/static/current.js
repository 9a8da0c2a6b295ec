// No view shows old figures as current. One with a `data-source` fetches itself again when the run
// changes, here or anywhere else. Any other says that it is out of date.
import { paint } from "./marks.js";
import { state, stopped, watch } from "./state.js";
import { $, Stopped, ask, element } from "./talk.js";

const part = $("[data-source]");
// Cards paint their own marks. The list of marks and the result are made from them.
const madeFrom = {
  cards: () => state.answers,
  found: () => state.answers,
  list: () => [state.answers, state.marks.map((mark) => [mark.concept, mark.class_name])],
  result: () => [state.stale, state.evaluated, state.answers],
};
const wanted = () => JSON.stringify([state.version, madeFrom[part?.id]?.()]);
let shown = part?.id === "result" ? null : wanted();
let shownFix = state.fix;
let loading = false;

async function load() {
  const [version, fix] = [wanted(), state.fix];
  loading = true;
  part.classList.add("waiting");
  try {
    const html = await (await ask(part.dataset.source)).text();
    const at = [...part.querySelectorAll(".card")].indexOf(document.activeElement);
    part.innerHTML = html; // the server's template has escaped every value
    paint();
    part.querySelectorAll(".card")[at]?.focus({ preventScroll: true });
  } catch (error) {
    if (error instanceof Stopped) return (loading = false);
    part.replaceChildren(element("p", { className: "notice", role: "alert" }, error.message));
  }
  part.classList.remove("waiting", "replaced");
  [shown, shownFix, loading] = [version, fix, false];
}

watch(() => {
  const changed = shown !== wanted();
  if (!part) return ($("#changed").hidden = !changed);
  part.classList.toggle("replaced", shownFix !== state.fix);
  const typing = part.contains(document.activeElement) && document.activeElement.type === "text";
  if (changed && !loading && !typing && !stopped) load();
});
