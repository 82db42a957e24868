import { showToast, refreshPage, fetchInBackground, $, $$ } from "./page.js";
import "./forms.js";
import "./files.js";
import "./keys.js";

const JOB_POLL_MS = 200;
const SESSION_POLL_MS = 60_000;

async function pollJobs() {
  for (const element of $$("[data-job]")) {
    const response = await fetchInBackground(`/jobs/${element.dataset.job}`).catch(() => null);
    if (!response?.ok) {
      $("output", element).value = "the server is not responding; the job is not lost";
      continue;
    }
    const job = await response.json();
    if (job.state !== "queued" && job.state !== "running") {
      await refreshPage();
      showToast(job.state === "done" ? job.message || "The analysis is done." : "");
      break;
    }
    if (job.total) Object.assign($("progress", element), { max: job.total, value: job.done });
    $("output", element).value = job.state === "queued" ? "waiting" : job.total ? `${job.done} of ${job.total}` : "started";
    if (job.state === "queued") break; // the later jobs are queued too
  }
  setTimeout(pollJobs, JOB_POLL_MS);
}

// Reloading after the session expires removes patient data from the screen.
async function checkSession() {
  const response = await fetchInBackground("/session").catch(() => null);
  if (response?.status === 401) location.reload();
}

showToast(sessionStorage.getItem("toast") ?? "");
sessionStorage.removeItem("toast");
if ("signedIn" in document.body.dataset) {
  pollJobs();
  setInterval(checkSession, SESSION_POLL_MS);
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}
