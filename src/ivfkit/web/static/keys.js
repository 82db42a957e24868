// Keyboard shortcuts. An item is an embryo card, or a grade or event on the embryo page.

import { $, $$, showToast } from "./page.js";
import { showGradedImage, seekToHour, getDisplayedHour, framesLoaded, stepFocus, stepTime } from "./frames.js";

const getItems = () => $$("[data-item]").filter((item) => item.checkVisibility());
const getFocusedItem = () => document.activeElement.closest("[data-item]");
let letterCount = 0;

function moveFocus(list, from, steps) {
  const index = list.indexOf(from);
  (index < 0 ? list[0] : list[index + steps])?.focus();
}

function setGrade(key) {
  const item = $("[data-grade]") ?? getFocusedItem(), input = item && $("input.grade", item);
  if (!input) return;
  item.focus();
  let [, expansion = "", icm = "", te = ""] = input.value.toUpperCase().match(/^([1-6])?([A-D])?([A-D])?$/) ?? [];
  const getNextLetter = (letter) => ({ A: "B", B: "C" })[letter] ?? "A";
  if (/\d/.test(key)) [expansion, letterCount] = [key, 0];
  else if (key === "i") icm = getNextLetter(icm);
  else if (key === "t") [icm, te] = [icm || "A", getNextLetter(te)];
  else if (letterCount++ % 2) te = key.toUpperCase();
  else icm = key.toUpperCase();
  // Expansion 1 or 2 clears the ICM and TE letters; they can be typed afterwards.
  input.value = /[12]/.test(key) ? key : expansion + icm + te;
  input.dispatchEvent(new Event("input", { bubbles: true }));
}

// The outline and compact toggles persist in sessionStorage.
function applyViewToggles() {
  for (const button of $$("[data-view]")) {
    const isEnabled = Boolean(sessionStorage.getItem(button.dataset.view));
    $("main").classList.toggle(button.dataset.view, isEnabled);
    button.setAttribute("aria-pressed", isEnabled);
  }
}

function getKeyActions(event) {
  const item = getFocusedItem(), form = item && $("form.confirm", item), frameStep = event.shiftKey ? 10 : 1;
  const countColumns = () => getItems().filter((other) => other.offsetTop === getItems()[0].offsetTop).length;
  const createItemStep = (steps) => () => moveFocus(getItems(), item, steps);
  const createRowStep = (steps) => () => moveFocus($$("[data-row]"), document.activeElement, steps);
  const actions = {
    "/": () => $("#find")?.focus(),
    w: () => location.assign("/"),
    ",": () => stepTime(-1), ".": () => stepTime(1), "<": () => stepTime(-10), ">": () => stepTime(10),
    "[": () => stepFocus(-1), "]": () => stepFocus(1),
    j: createItemStep(1), k: createItemStep(-1),
    g: () => form && ($("input:not([type=hidden])", form).focus(), document.activeElement.select()),
    x: () => form && $("[name=blank]", form)?.click(),
  };
  for (const key of "123456abcdit") actions[key] = () => setGrade(key);
  if (form && event.target === item) actions.enter = () => event.repeat || $("button", form).click();
  if ($("[data-row]")) return { ...actions, arrowdown: createRowStep(1), arrowup: createRowStep(-1) };
  if ($("[data-cards]")) return { ...actions, arrowright: createItemStep(1), arrowleft: createItemStep(-1), arrowdown: createItemStep(countColumns()), arrowup: createItemStep(-countColumns()) };
  if (!$(".scrubber:not([hidden])")) return actions;
  return { ...actions, arrowright: () => stepTime(frameStep), arrowleft: () => stepTime(-frameStep), arrowup: () => stepFocus(1), arrowdown: () => stepFocus(-1) };
}

document.addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase(), altGr = event.getModifierState?.("AltGraph");
  if (!("signedIn" in document.body.dataset) || (!altGr && (event.ctrlKey || event.metaKey || event.altKey))) return;
  if (key === "escape") {
    for (const menu of $$(".popover[open]")) menu.open = false;
    if (event.target === getFocusedItem()) {
      $("form.confirm", getFocusedItem())?.reset();
      $(".changed", getFocusedItem())?.classList.remove("changed");
    }
    return getFocusedItem() ? getFocusedItem().focus() : document.activeElement.blur();
  }
  if (event.target.id === "hour" && key.startsWith("arrow")) {
    event.preventDefault();
    return stepTime(/right|up/.test(key) ? 1 : -1);
  }
  if (event.target.matches("input:not([type=range]), select, textarea") || (event.target.id === "focus" && key.startsWith("arrow"))) return;
  // Navigation shortcuts are blocked while there are unsaved changes.
  if (/^[wvnp]$/.test(key) && $(".changed")) return showToast("Save your change first, or press Esc on it to drop it.");
  const menu = event.target.closest(".popover[open]");
  const menuAction = menu && /^arrow(up|down)$/.test(key) && (() => moveFocus($$("button:not([hidden]), input:not([type=hidden])", menu), event.target, key === "arrowup" ? -1 : 1));
  const shortcutControl = /^[a-z]$/.test(key) && ((getFocusedItem() && $(`[data-key=${key}]`, getFocusedItem())) ?? $(`.heading [data-key=${key}]`));
  const action = menuAction || (shortcutControl && (() => shortcutControl.click())) || getKeyActions(event)[key];
  if (!action) return;
  event.preventDefault();
  action();
});

document.addEventListener("click", ({ target }) => {
  const view = target.closest("[data-view]")?.dataset.view;
  if (view) {
    sessionStorage.setItem(view, sessionStorage.getItem(view) ? "" : "on");
    applyViewToggles();
    if (view === "outlined" && $("main.outlined")) showGradedImage();
  }
  if ("currentFrame" in target.dataset && getDisplayedHour() !== null) {
    $("input:not([type=hidden])", target.form).value = +getDisplayedHour().toFixed(2);
    $("button", target.form).click();
  }
});

document.addEventListener("toggle", ({ target }) => {
  if (target.matches(".popover[open]")) $("button:not([hidden])", target).focus();
}, true);

// Focusing another event seeks to its frame. Refocusing the same item does not.
let focusedItemId;
document.addEventListener("focusin", ({ target }) => {
  if (!target.matches("[data-item]") || target.id === focusedItemId) return;
  [focusedItemId, letterCount] = [target.id, 0];
  if (target.dataset.hours) framesLoaded.then(() => seekToHour(+target.dataset.hours));
  else if ("grade" in target.dataset) showGradedImage();
});

// After a confirmation, focus the next pending item.
document.addEventListener("submitted", ({ target }) => {
  const item = target.closest("[data-item]"), items = getItems(), index = items.indexOf(item);
  if (!item) return;
  const isPending = (other) => "pending" in other.dataset && !submittedItemIds.has(other.id);
  if (target.matches(".confirm")) submittedItemIds.add(item.id);
  ((target.matches(".confirm") && [...items.slice(index), ...items.slice(0, index)].find(isPending)) || item).focus();
});
const submittedItemIds = new Set();

function restoreViewAndFocus() {
  applyViewToggles();
  if (document.activeElement !== document.body) return;
  const hashTarget = /^#[\w-]+$/.test(location.hash) && $(location.hash);
  const first = hashTarget ? hashTarget.matches("[data-item]") && hashTarget : ($("[data-pending]") ?? $("[data-item]"));
  if (first) first.focus({ preventScroll: !hashTarget && !first.matches("[data-pending]") });
}
document.addEventListener("refreshed", restoreViewAndFocus);
restoreViewAndFocus();
