// File selection and drag-and-drop uploads.

import { showError, postRequest, submitForm } from "./forms.js";
import { $, showToast } from "./page.js";

function checkSizeLimit(form, files) {
  const limit = +$("[data-limit]", form).dataset.limit;
  const isWithinLimit = files.reduce((sum, file) => sum + file.size, 0) <= limit;
  if (!isWithinLimit) showError(form, `The upload exceeds the limit of ${(limit / 2 ** 20).toLocaleString("en")} MiB.`);
  return isWithinLimit;
}

function uploadFiles(form, namedFiles) {
  const data = new FormData(form);
  for (const input of form.querySelectorAll("[type=file]")) input.value = "";
  if (form.hasAttribute("aria-busy")) return showToast("Wait for the upload to finish, and then add these.");
  if (!namedFiles.length || !checkSizeLimit(form, namedFiles.map(([, file]) => file))) return;
  data.delete("files");
  for (const [name, file] of namedFiles) data.append("files", file, name);
  form.scrollIntoView({ block: "nearest" });
  submitForm(form, data);
}

async function listFiles(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((resolve, reject) => entry.file(resolve, reject))]];
  const reader = entry.createReader(), children = [];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) children.push(...batch);
  return (await Promise.all(children.map(listFiles))).flat();
}

async function loadHeaderSuggestions(form) {
  const request = await postRequest("/table-headers", new FormData(form));
  const names = request.status === 200 ? JSON.parse(await request.response.text()) : [];
  $("#headers").replaceChildren(...names.map((name) => new Option(name)));
}

document.addEventListener("change", ({ target }) => {
  if (target.type !== "file") return;
  const files = [...target.files];
  if ("autoSubmit" in target.dataset) uploadFiles(target.form, files.map((file) => [file.webkitRelativePath || file.name, file]));
  else if (!checkSizeLimit(target.form, files)) target.value = "";
  else if ("headers" in target.dataset && files.length) loadHeaderSuggestions(target.form);
});

document.addEventListener("dragover", (event) => {
  if (!$("form.dropzone") || !event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dropping");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dropping"));
// Otherwise an image dragged within the page would be uploaded again.
document.addEventListener("dragstart", (event) => event.preventDefault());
document.addEventListener("drop", async (event) => {
  document.body.classList.remove("dropping");
  if (!$("form.dropzone") || !event.dataTransfer.files.length) return;
  event.preventDefault();
  const fileLists = [...event.dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry(), file = item.getAsFile();
    return entry ? listFiles(entry) : [[file.name, file]];
  });
  uploadFiles($("form.dropzone"), (await Promise.all(fileLists)).flat());
});
