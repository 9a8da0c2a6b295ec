// Long work: a fix, an experiment, or reading held-out images. It runs on the server, so a reload
// or another tab picks it up again.
import { inTurn, state, stopped, update, watch } from "./state.js";
import { $, $$, ask } from "./talk.js";

let told;

export const start = (address, body = {}) =>
  inTurn(async () => {
    $("#ended").hidden = true;
    await update(address, body);
    // Not on Cancel, which a second Enter would press.
    $("#working").hidden = false;
    $("#working").focus();
  });

export const cancel = () => inTurn(() => update("job/cancel", {}));

const isRunning = () => state.job.state === "running" && !stopped;

export function show({ what, done, total, can_cancel }) {
  $("#working").hidden = false;
  $("#doing").textContent = what;
  if (total) Object.assign($("#progress"), { max: total, value: done });
  else $("#progress").removeAttribute("value");
  $("[data-action=cancel]").disabled = !can_cancel;
}

watch(() => {
  const { job } = state;
  $("#stopped").hidden = !stopped;
  for (const button of $$("[data-works]")) button.ariaDisabled = isRunning();
  if (isRunning()) {
    $("#ended").hidden = true;
    return show(job);
  }
  if (!$("[aria-busy=true][data-works]")) $("#working").hidden = true;
  if (stopped || job.state === "idle" || told === job.number || !job.what) return;
  // An ending is told once. After a reload it would describe a state that may have passed.
  told = job.number;
  Object.assign($("#ended"), { textContent: job.what, hidden: false });
  ask("job/dismiss", { number: job.number }).catch(() => {});
});
