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

const duration = (seconds) =>
  seconds < 90 ? `${Math.ceil(seconds)}\u00a0s` : `${Math.round(seconds / 60)}\u00a0min`;

export function show({ step, what, done, total, can_cancel, seconds_left, started }) {
  $("#working").hidden = false;
  $("#step").textContent = step;
  $("#doing").textContent = what;
  $("#pace").textContent = [
    total && `${done.toLocaleString()} of ${total.toLocaleString()}`,
    seconds_left && `about ${duration(seconds_left)} left of this part`,
    started && `${duration(Math.max(1, Date.now() / 1000 - started))} so far`,
  ]
    .filter(Boolean)
    .join(" · ");
  if (total) Object.assign($("#progress"), { max: total, value: done });
  else $("#progress").removeAttribute("value");
  $("[data-action=cancel]").disabled = !can_cancel;
}

watch(() => {
  const { job } = state;
  $("#stopped").hidden = !stopped;
  for (const button of $$("[data-works]")) button.ariaDisabled = isRunning() && !job.gives_way;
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
