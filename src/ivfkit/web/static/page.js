// Page refresh that preserves unsaved input and focus.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

let toastTimer;
export function showToast(text) {
  $("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 4000);
}

// Background requests do not reset the session's idle timeout.
export const fetchInBackground = (url, accept = "application/json") =>
  fetch(url, { headers: { Accept: accept, "X-Unattended": "1" } });

const isCheckable = (field) => field.type === "checkbox" || field.type === "radio";
export const getEditableFields = (form) => $$("input:not([type=hidden]), select, textarea", form);

function getInitialValue(field) {
  if (field.options) return ([...field.options].find((o) => o.defaultSelected) ?? field.options[0]).value;
  return isCheckable(field) ? field.defaultChecked : field.defaultValue;
}

export const isChanged = (field) => (isCheckable(field) ? field.checked : field.value) !== getInitialValue(field);

const findMatchingField = (field, form) =>
  getEditableFields(form).find((f) => f.name === field.name && (!isCheckable(f) || f.value === field.value));

// A form with unsaved input keeps its original version, ranking and proposal ids, so that the server
// detects a concurrent edit. With `hasConflict`, it takes the new ids and keeps only the input in
// fields that the other user did not change.
function copyUnsavedInput(previous, form, hasConflict, isSaved) {
  const changed = getEditableFields(previous).filter((field) => isChanged(field) && field.type !== "file");
  for (const field of changed) {
    const match = findMatchingField(field, form);
    if (!match || (hasConflict && (isCheckable(field) || getInitialValue(match) !== getInitialValue(field)))) continue;
    Object.assign(match, isCheckable(field) ? { checked: field.checked } : { value: field.value });
    match.classList.toggle("changed", isChanged(match));
  }
  if (hasConflict || isSaved) return;
  for (const versionInput of changed.length ? $$("[name^=version], [name=ranking_id], [name=proposal_id]", previous) : []) {
    const match = $(`[name="${versionInput.name}"]`, form);
    if (match) match.value = versionInput.value;
  }
  if ($(".error", previous)) $(".error", form).textContent = $(".error", previous).textContent;
}

function captureFocus() {
  const focused = document.activeElement, anchor = focused.closest("[id]");
  const getFocusable = (root) => $$("input:not([type=hidden]), select, textarea, button, a, summary", root);
  const index = anchor ? getFocusable(anchor).indexOf(focused) : -1;
  const { selectionStart: start, selectionEnd: end } = focused;
  return () => {
    const newAnchor = anchor && document.getElementById(anchor.id);
    const target = newAnchor && (index < 0 ? newAnchor : getFocusable(newAnchor)[index]);
    if (!target || target === document.activeElement) return;
    target.focus({ preventScroll: !target.matches("[data-item]") });
    if (start != null && target.selectionStart != null) target.setSelectionRange(start, end);
  };
}

let latestRefreshId = 0;

export async function refreshPage({ savedFormId, conflictedFormId } = {}) {
  const refreshId = ++latestRefreshId;
  const response = await fetchInBackground(location.pathname + location.search, "text/html");
  if (response.redirected) return location.reload();
  const newDocument = new DOMParser().parseFromString(await response.text(), "text/html");
  if (refreshId !== latestRefreshId && !savedFormId && !conflictedFormId) return;
  const page = document.adoptNode(newDocument.getElementById("page")), findMatch = (previous) => $(`#${previous.getAttribute("id")}`, page);
  const restoreFocus = captureFocus(), uploadingForms = [];
  for (const previous of $$("#page form[id]")) {
    const form = findMatch(previous), id = previous.getAttribute("id");
    if (form && previous.matches(".dropzone[aria-busy]")) uploadingForms.push([form, previous]);
    else if (form && (id !== savedFormId || previous.dataset.target)) copyUnsavedInput(previous, form, id === conflictedFormId, id === savedFormId);
    if (form && previous.dataset.target) $(`#${previous.dataset.target}`, page).replaceWith($(`#${previous.dataset.target}`));
  }
  for (const [form, previous] of uploadingForms) form.replaceWith(previous);
  for (const previous of $$("#page details[id]:not(.popover)")) if (previous.open && findMatch(previous)) findMatch(previous).open = true;
  // Reuse loaded images to avoid flicker.
  const images = new Map($$("#page .image-stack img:not(.frame)").map((img) => [img.outerHTML, img]));
  for (const img of $$(".image-stack img", page)) if (images.has(img.outerHTML)) img.replaceWith(images.get(img.outerHTML));
  $("main", page).className = $("main").className;
  $("#page").replaceWith(page);
  restoreFocus();
  document.dispatchEvent(new Event("refreshed"));
}
