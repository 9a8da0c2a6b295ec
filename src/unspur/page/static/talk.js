// Talking to the server and to the person. Every address is relative, so a proxy may add a prefix.
export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

const csrf = $("meta[name=csrf]").content;

export async function ask(address, body) {
  const options = body && {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-CSRF-Token": csrf },
    body: JSON.stringify(body),
    keepalive: true,
  };
  const response = await fetch(address, options).catch(() => {
    throw new Error("The review has stopped, so that did not go through. Start it again.");
  });
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(typeof problem.detail === "string" ? problem.detail : "That did not work.");
  }
  return response;
}

let fading;
export function say(text, { undo = false, failed = false } = {}) {
  const toast = $("#toast");
  $("#said").textContent = $("#spoken").textContent = text;
  $("button", toast).hidden = !undo;
  toast.classList.toggle("failed", failed);
  toast.hidden = false;
  clearTimeout(fading);
  fading = setTimeout(() => (toast.hidden = true), failed ? 15000 : 8000);
}

export const complain = (error) => say(error.message, { failed: true });

// A list that follows this tab from view to view. Image ids mean nothing to the next server.
export const recall = (name) => JSON.parse(sessionStorage.getItem(`${csrf}:${name}`) ?? "[]");
export const keep = (name, list) => sessionStorage.setItem(`${csrf}:${name}`, JSON.stringify(list));

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
