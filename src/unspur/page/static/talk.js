// Talking to the server and to the person. Every address is relative, so a proxy may add a prefix.
export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

const csrf = $("meta[name=csrf]").content;

/** The server cannot be reached, or is no longer the one that made this page. */
export class Stopped extends Error {
  message = "The review has stopped, so that did not go through. Start it again.";
}

/** Get an address, or with a body (a file, or anything else as JSON) post to it. */
export async function ask(address, body) {
  const isFile = body instanceof Blob;
  const options = body && {
    method: "POST",
    headers: { "X-CSRF-Token": csrf, ...(isFile ? {} : { "Content-Type": "application/json" }) },
    body: isFile ? body : JSON.stringify(body),
    keepalive: !isFile,
  };
  const response = await fetch(address, options).catch(() => null);
  if (!response || [403, 502, 503].includes(response.status)) throw new Stopped();
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? "That did not work. The review's terminal says why.");
  }
  return response;
}

export const askFor = async (address, body) => (await ask(address, body)).json();

/** Put a part of a view in place. The server's template has escaped every value. */
export async function fill(place, address) {
  place.innerHTML = await (await ask(address)).text();
}

/** Show that a control is waiting for the server, and ignore it until the answer comes. */
export async function busy(control, work) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = true;
  try {
    await work();
  } finally {
    control.ariaBusy = false;
  }
}

let fading;
export function say(text, { undo = false, failed = false, stays = false } = {}) {
  const toast = $("#toast");
  $("#said").textContent = $("#spoken").textContent = text;
  $("button", toast).hidden = !undo;
  toast.classList.toggle("failed", failed);
  toast.hidden = false;
  clearTimeout(fading);
  if (!stays) fading = setTimeout(() => (toast.hidden = true), failed ? 15000 : 8000);
}

export const complain = (error) => say(error.message, { failed: true });

/** A value that follows this tab from view to view, and through a reload. */
export const remembered = (key, initial) => ({
  get: () => JSON.parse(sessionStorage.getItem(key)) ?? structuredClone(initial),
  set: (value) => sessionStorage.setItem(key, JSON.stringify(value)),
});

/** Steps to undo and image ids mean nothing to the next server. */
export const forThisServer = (name) => `${csrf}:${name}`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
