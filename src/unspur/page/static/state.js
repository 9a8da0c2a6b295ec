// The run as the server last described it: marks, versions, and the work in progress.
// Tabs and the command line change the same run, so every view watches this and nothing else.
import { $, Stopped, askFor, complain } from "./talk.js";

export let state = JSON.parse($("#state").textContent);
export let stopped = false;

const watchers = [];
let queue = Promise.resolve();
let waiting = 0;
let timer;

export function watch(watcher) {
  watchers.push(watcher);
  watcher();
}

/** Ask the server, and take its answer as the state. Call it from a step of `inTurn`. */
export async function update(address, body) {
  try {
    state = await askFor(address, body);
    stopped = false;
  } catch (error) {
    stopped = error instanceof Stopped;
    throw error;
  }
  return state;
}

// One request at a time, so that each step sees the result of the one before it, and no older
// answer replaces a newer. Watchers wait for the last step, which may yet read a tick or a reason.
export function inTurn(step) {
  waiting += 1;
  queue = queue
    .then(step)
    .catch(complain)
    .then(() => {
      if (--waiting) return;
      schedule();
      watchers.forEach((watcher) => watcher());
    });
  return queue;
}

function refresh() {
  if (document.hidden) return;
  inTurn(() => update("state").catch(() => {}));
}

function schedule() {
  clearTimeout(timer);
  timer = setTimeout(refresh, state.job.state === "running" && !stopped ? 300 : 2000);
}

schedule();
document.addEventListener("visibilitychange", refresh);
addEventListener("pageshow", (event) => event.persisted && refresh());
