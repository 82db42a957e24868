// Frame scrubbing. Each embryo shows the frame nearest to `view.hour`, at focal offset `view.depth`.

import { $, $$ } from "./page.js";

const PREFETCH_FRAMES = 3;
const MAX_CACHED_FRAMES = 1500;
const frameIndexes = new Map();
const frameCache = new Map();
const view = { hour: null, depth: 0, scrubbing: false, direction: 1 };

const getViewers = () => $$("[data-frames]").filter((viewer) => frameIndexes.get(viewer.dataset.frames));
const getFrameIndex = (viewer) => frameIndexes.get(viewer.dataset.frames);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const findNearestIndex = (hours, hour) => hours.reduce((best, h, i) => (Math.abs(h - hour) < Math.abs(hours[best] - hour) ? i : best), 0);
const getLongestTimeline = () => getViewers().map((viewer) => getFrameIndex(viewer).hours).reduce((a, b) => (b.length > a.length ? b : a), []);
const getDepthRange = () => [
  -Math.max(0, ...getViewers().map((viewer) => getFrameIndex(viewer).plane)),
  Math.max(0, ...getViewers().map(getFrameIndex).map((frameIndex) => frameIndex.planes.length - 1 - frameIndex.plane)),
];

function fetchFrame(id, index, plane) {
  const url = `/proposals/${id}/frames/${index}/${plane}`;
  if (!frameCache.has(url)) {
    const evictFrame = () => (frameCache.delete(url), null);
    frameCache.set(url, fetch(url).then(async (response) => (response.ok ? URL.createObjectURL(await response.blob()) : evictFrame()), evictFrame));
    if (frameCache.size > MAX_CACHED_FRAMES) {
      const [oldest, objectUrl] = frameCache.entries().next().value;
      frameCache.delete(oldest);
      objectUrl.then(URL.revokeObjectURL);
    }
  }
  return frameCache.get(url);
}

// Each viewer loads one frame at a time, then redraws for the latest `view`.
async function drawFrame(viewer) {
  const frameIndex = getFrameIndex(viewer), id = viewer.dataset.frames, img = $(".frame", viewer), label = $(".frame-label", viewer);
  label.dataset.graded ??= label.textContent;
  if (!view.scrubbing && $("img:not(.frame)", viewer)) {
    img.hidden = true;
    label.textContent = label.dataset.graded;
    return delete viewer.dataset.displayed;
  }
  const index = findNearestIndex(frameIndex.hours, view.hour), plane = clamp(frameIndex.plane + view.depth, 0, frameIndex.planes.length - 1);
  if (viewer.dataset.loading || viewer.dataset.displayed === `${index} ${plane}`) return;
  viewer.dataset.loading = "yes";
  const url = await fetchFrame(id, index, plane);
  if (url) await Object.assign(img, { src: url }).decode().catch(() => {});
  else img.removeAttribute("src");
  img.hidden = false;
  const hour = frameIndex.hours.length ? `${frameIndex.hours[index].toFixed(1)} h` : "";
  const focus = frameIndex.planes.length > 1 ? `plane ${plane + 1} of ${frameIndex.planes.length}` : "";
  label.textContent = [hour, focus, url ? "" : "frame missing"].filter(Boolean).join(" · ");
  viewer.dataset.displayed = `${index} ${plane}`;
  delete viewer.dataset.loading;
  for (let step = 1; step <= PREFETCH_FRAMES / getViewers().length + 0.99 && view.scrubbing; step++) {
    const next = index + step * view.direction;
    if (next >= 0 && next < frameIndex.hours.length) fetchFrame(id, next, plane);
  }
  if (viewer.isConnected) drawFrame(viewer);
}

function updateViewers() {
  const scrubber = $(".scrubber"), hours = getLongestTimeline(), [low, high] = getDepthRange();
  if (!scrubber) return;
  scrubber.hidden = !hours.length && low === high;
  for (const hint of $$("[data-with-frames]")) hint.hidden = scrubber.hidden;
  $(".time", scrubber).hidden = !hours.length;
  $(".focus", scrubber).hidden = low === high;
  $("#as-graded").hidden = !$(".image-stack img:not(.frame)");
  if (hours.length) {
    const graded = parseFloat($$(".frame-label").map((label) => label.dataset.graded ?? label.textContent).find(Boolean));
    view.hour ??= graded || hours.at(-1);
    Object.assign($("#hour"), { min: hours[0], max: hours.at(-1), value: view.hour });
    $(".time output", scrubber).value = `${view.hour.toFixed(1)} h`;
  }
  Object.assign($("#focus"), { min: low, max: high, value: view.depth });
  $(".focus output", scrubber).value = view.depth > 0 ? `+${view.depth}` : view.depth;
  getViewers().forEach(drawFrame);
}

export function seekToHour(hour) {
  const hours = getLongestTimeline();
  if (!hours.length) return;
  Object.assign(view, { hour: hours[findNearestIndex(hours, hour)], scrubbing: true });
  updateViewers();
}

export function stepTime(steps) {
  const hours = getLongestTimeline();
  view.direction = Math.sign(steps);
  seekToHour(hours[clamp(findNearestIndex(hours, view.hour) + steps, 0, hours.length - 1)]);
}

export function stepFocus(steps) {
  Object.assign(view, { depth: clamp(view.depth + steps, ...getDepthRange()), scrubbing: true });
  updateViewers();
}

export function showGradedImage() {
  Object.assign(view, { scrubbing: false, depth: 0, hour: null });
  updateViewers();
}

export const getDisplayedHour = () => (getLongestTimeline().length ? getLongestTimeline()[findNearestIndex(getLongestTimeline(), view.hour)] : null);

async function loadFrameIndexes() {
  updateViewers();
  const missingIds = $$("[data-frames]").map((viewer) => viewer.dataset.frames).filter((id) => !frameIndexes.has(id));
  await Promise.all(missingIds.map(async (id) => {
    const response = await fetch(`/proposals/${id}/reel`, { headers: { "X-Unattended": "1" } });
    frameIndexes.set(id, response.ok ? await response.json() : null);
  }));
  updateViewers();
}

document.addEventListener("input", ({ target }) => {
  if (target.id === "hour") seekToHour(+target.value);
  if (target.id === "focus") stepFocus(target.value - view.depth);
});
document.addEventListener("click", ({ target }) => target.id === "as-graded" && showGradedImage());
document.addEventListener("refreshed", loadFrameIndexes);
export const framesLoaded = loadFrameIndexes();
