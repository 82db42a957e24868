// Asynchronous form submission, which preserves the input when the server returns an error.

import { $, $$, isChanged, refreshPage, showToast, getEditableFields } from "./page.js";

// Record versions that this page has replaced. Queued edits skip them to avoid a false conflict.
const supersededVersions = new Set();
let queue = Promise.resolve();

export function postRequest(url, body, progress) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("POST", url);
    request.setRequestHeader("Accept", "application/json");
    request.responseType = "blob";
    if (progress) request.upload.onprogress = (e) => Object.assign(progress, { hidden: false, max: e.total, value: e.loaded });
    request.onloadend = () => resolve(request);
    request.send(body);
  });
}

const getLabel = (field) => field.closest("label")?.querySelector("span")?.textContent ?? field.ariaLabel;
const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

export function showError(form, text, problems = {}) {
  const lines = Object.entries(problems).map(([name, problem]) => {
    const field = getEditableFields(form).find((candidate) => candidate.name === name && candidate.type !== "checkbox");
    field?.setAttribute("aria-invalid", "true");
    return `${(field?.type !== "file" && field && getLabel(field)) || capitalize(name.replaceAll("_", " "))}: ${problem}`;
  });
  const errorElement = $(".error", form);
  if (!errorElement) return showToast(text);
  errorElement.textContent = lines.join("\n") || text;
  // Expand a collapsed section if the message names one of its fields.
  for (const details of $$("details", form)) details.open ||= $$("label > span", details).some((label) => text.includes(`“${label.textContent}`));
  errorElement.scrollIntoView({ block: "nearest" });
  (form.closest("[data-item]") ?? $("[aria-invalid]", form))?.focus();
}

function downloadBlob(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function sendAndHandleResponse(id, url, data, enteredText) {
  const getForm = () => document.getElementById(id) ?? $("main"), { record, target } = getForm().dataset;
  while (record && supersededVersions.has(`${record} ${data.get("version")}`)) data.set("version", +data.get("version") + 1);
  const files = getForm().enctype === "multipart/form-data";
  const request = await postRequest(url, files ? data : new URLSearchParams(data), $("form progress", getForm()));
  getForm().removeAttribute("aria-busy");
  for (const bar of $$("form progress", getForm())) bar.hidden = true;
  const contentType = request.getResponseHeader("Content-Type") ?? "";
  const result = contentType.includes("json") ? JSON.parse(await request.response.text()) : null;
  if (request.status === 200 && result) {
    if (record) supersededVersions.add(`${record} ${data.get("version")}`);
    if (!result.next) return refreshPage({ savedFormId: id }).then(() => showToast(result.message), () => showToast(`${result.message} Reload the page.`));
    sessionStorage.setItem("toast", result.message);
    return location.assign(result.next);
  }
  if (request.status === 200 && contentType.includes("html")) {
    const container = document.getElementById(target);
    container.innerHTML = await request.response.text();
    if ($("[data-refresh]", container)) return refreshPage();
    const top = container.getBoundingClientRect().top;
    return (top < 0 || top > innerHeight * 0.7) && container.scrollIntoView();
  }
  if (request.status === 200) return downloadBlob(request.response, request.getResponseHeader("Content-Disposition").split('"')[1]);
  if (request.status === 401 && "signedIn" in document.body.dataset) {
    sessionStorage.setItem("toast", "Your session had ended, so that was not saved.");
    return location.reload();
  }
  let text = result?.error ?? (request.status ? await request.response.text() : "The server did not answer. Reload the page to see whether this was saved.");
  if (request.status === 409 && [...data.keys()].some((name) => /^version|^ranking_id/.test(name))) {
    await refreshPage({ conflictedFormId: id });
    if (enteredText) text += `\nYou had entered: ${enteredText}`;
  }
  showError(getForm(), text, result?.problems);
}

export function submitForm(form, data, url = form.getAttribute("action")) {
  const id = form.getAttribute("id"), changed = getEditableFields(form).filter(isChanged);
  const enteredText = changed.filter((f) => f.type !== "checkbox").map((f) => `${getLabel(f)} ${f.value}`).join("; ");
  if ("changedOnly" in form.dataset) {
    // `amh` and `amh_unit` are submitted together.
    const names = changed.map((field) => field.name.replace("_unit", ""));
    for (const field of getEditableFields(form)) if (!names.includes(field.name.replace("_unit", ""))) data.delete(field.name);
  }
  for (const field of $$("[aria-invalid]", form)) field.removeAttribute("aria-invalid");
  $(".error", form)?.replaceChildren();
  form.setAttribute("aria-busy", "true");
  const sendForm = () => sendAndHandleResponse(id, url, data, enteredText).catch(() => showToast("The server did not answer. Reload the page."));
  // Edits are serialized. Uploads bypass the queue, so that they do not block it.
  if (form.enctype === "multipart/form-data") sendForm();
  else queue = queue.then(sendForm);
  form.dispatchEvent(new Event("submitted", { bubbles: true }));
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post" || "native" in form.dataset) return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  submitForm(form, new FormData(form, event.submitter), event.submitter?.getAttribute("formaction") ?? undefined);
});

// Clear a displayed result as soon as its inputs change.
document.addEventListener("input", ({ target }) => {
  target.classList.toggle("changed", Boolean(target.form) && isChanged(target));
  const container = document.getElementById(target.form?.dataset.target);
  if (container?.firstElementChild && !$(".muted:only-child", container)) container.replaceChildren();
});
