// The Fix button. The fix runs on the server, so a reload or another tab picks it up again.
import { settled } from "./marks.js";
import { $, ask, complain } from "./talk.js";

async function follow(job) {
  const watched = job.state === "running";
  while (job.state === "running") {
    $("#working").hidden = false;
    $("#start").hidden = $("#ended").hidden = true;
    $("#doing").textContent = job.what;
    if (job.total) Object.assign($("#progress"), { max: job.total, value: job.done });
    else $("#progress").removeAttribute("value");
    await new Promise((resolve) => setTimeout(resolve, 250));
    job = await (await ask("fix/progress")).json();
  }
  if (watched && job.state === "done") return location.reload();
  $("#working").hidden = true;
  $("#start").hidden = false;
  if (job.state === "failed" || (watched && job.state === "cancelled")) {
    Object.assign($("#ended"), { textContent: job.what, hidden: false });
  }
}

export async function start() {
  await settled();
  await ask("fix", {});
  const following = follow({ state: "running", what: "Starting" });
  $("[data-action=cancel]").focus();
  await following;
  $("#start").focus();
}

export const cancel = () => ask("fix/cancel", {});

if ($("#start")) ask("fix/progress").then((reply) => reply.json()).then(follow).catch(complain);
