// This study beside its matches: one plane, scale and window for all, and scrolling in step.

import { wordsFor } from "./notices.js";
import { Screen, showWindow } from "./screen.js";
import { addressWith, attempt, go } from "./updating.js";
import { add, clamp, dot, load, PLANES } from "./voxels.js";

const FUSED = 0.7;
const $ = (selector) => document.querySelector(selector);
/** Without a plane, each case is shown in its own. */
const defaults = () => ({ plane: null, zoom: 1, windows: {}, fusion: FUSED, outlines: true, offset: 0 });

let display = defaults();
let files = new Map();
let panes = [];
let subject, chosen, frame;
// Only what is in sight is loaded and drawn, so a long list costs no more than a short one.
const watcher = new IntersectionObserver((changes) => changes.forEach(notice), { rootMargin: "200px" });

/** Take up the pictures that the page now has. One that it had before keeps its alignment. `given` are loaded already. */
export function begin(given) {
  const elements = [...document.querySelectorAll(".screen[data-voxels]")];
  panes = elements.map((element) => panes.find((pane) => pane.element === element) ?? newPane(element));
  watcher.disconnect();
  for (const element of elements) watcher.observe(element.parentElement); // the card, since its key images come with its voxels
  files = new Map([...files].filter(([address]) => elements.some(({ dataset }) => dataset.voxels === address)));
  for (const [address, file] of Object.entries(given ?? {})) files.set(address, file);
  if (given || subject !== elements[0].id) turn(display.plane);
  subject = elements[0].id;
  for (const pane of panes) if (pane === panes[0] || pane.isVisible) open(pane);
  document.getElementById(chosen)?.classList.add("chosen");
  if ($("#tools")) beginTools();
  redraw();
}

function beginTools() {
  for (const button of document.querySelectorAll("[data-plane]")) button.onclick = () => turn(button.dataset.plane);
  $("#outlines").onclick = keys.o;
  $("#window").onchange = ({ target }) => preset(target.selectedIndex);
  $("#fusion").oninput = ({ target }) => set({ fusion: Number(target.value) });
  $("#uptake").oninput = ({ target }) => adjust(layer("uptake"), ([low]) => [low, usualTop() * 2 ** target.value]);
}

function newPane(element) {
  const pane = { element, shift: 0, isVisible: false };
  pane.screen = new Screen(element, (steps, isAlone) => scroll(steps, isAlone && pane));
  pane.screen.onWindowDrag(3, (change) => adjust(pane.closeup.anatomy ?? pane.closeup.uptake, change));
  element.addEventListener("click", () => open(pane));
  return pane;
}

function notice({ target, isIntersecting }) {
  const pane = panes.find(({ element }) => element.parentElement === target);
  if (pane && (pane.isVisible = isIntersecting)) open(pane);
}

async function open(pane) {
  const { voxels, finding } = pane.element.dataset;
  if (!files.has(voxels)) files.set(voxels, load(voxels));
  try {
    const file = await files.get(voxels);
    pane.closeup = file.closeups[finding];
    pane.element.closest(".card")?.querySelectorAll(".key-images canvas").forEach((canvas, number) => showPicture(canvas, file.pictures[number]));
    if (!pane.closeup) pane.screen.write(".message", "No slices are kept for this finding.");
  } catch (error) {
    files.delete(voxels);
    pane.screen.write(".message", `${wordsFor(error)} Click to try again.`);
  }
  redraw();
}

async function showPicture(canvas, png) {
  if (!png || canvas.hasAttribute("width")) return;
  const image = await createImageBitmap(png);
  Object.assign(canvas, { width: image.width, height: image.height }).getContext("2d").drawImage(image, 0, 0);
}

const closeups = () => panes.map((pane) => pane.closeup).filter(Boolean);
const layer = (role) => closeups().find((closeup) => closeup[role])?.[role];
const usual = (one) => Object.values(one.windows)[0];
const usualTop = () => usual(layer("uptake"))[1];
const mainVolume = ({ anatomy, uptake }) => (anatomy ?? uptake).volume;
const isFlat = (closeup) => Boolean(mainVolume(closeup).flatPlane);
const planeName = (closeup) => mainVolume(closeup).flatPlane ?? display.plane ?? closeup.plane;
const planeOf = (closeup) => mainVolume(closeup).plane(planeName(closeup));
/** The plane of the first case that can be turned. */
const sharedPlane = () => closeups().filter((one) => !isFlat(one)).map(planeName)[0];
/** How far a case is scrolled. A single slice stays where it is. */
const depthOf = ({ closeup, shift }) => (isFlat(closeup) ? 0 : display.offset + shift);

/** Each layer's window: the reader's, or else the default of the first case that has the layer. */
function windows() {
  const layers = closeups().flatMap(({ anatomy, uptake }) => [anatomy, uptake].filter(Boolean));
  return { ...Object.fromEntries(layers.reverse().map((one) => [one.name, usual(one)])), ...display.windows };
}

function set(changes) {
  Object.assign(display, changes);
  redraw();
}

function adjust(one, change) {
  if (one) set({ windows: { ...display.windows, [one.name]: change(windows()[one.name]) } });
}

function preset(number) {
  adjust(layer("anatomy"), (current) => Object.values(layer("anatomy").windows)[number] ?? current);
}

function turn(plane) {
  for (const pane of panes) pane.shift = 0;
  set({ plane, offset: 0 });
}

/** By one of this study's slices, or one of the single case's, and no further than they reach. */
function scroll(steps, alone) {
  const { closeup, shift } = alone || panes.find((pane) => pane.closeup && !isFlat(pane.closeup)) || {};
  if (!closeup) return;
  const { axis, normal } = planeOf(closeup);
  const volume = mainVolume(closeup);
  const spacing = 1 / volume.indexOf(normal, true)[axis];
  const index = volume.indexOf(add(closeup.center, normal, display.offset + shift))[axis];
  const moved = (clamp(Math.round(index) + steps, 0, volume.shape[axis] - 1) - Math.round(index)) * spacing;
  if (alone) alone.shift += moved;
  else display.offset += moved;
  redraw();
}

function viewOf(pane, width) {
  const { closeup } = pane;
  const { axis, normal, right, down } = planeOf(closeup);
  const volume = mainVolume(closeup);
  // On the nearest slice of its own: between two thick slices, a small nodule is half as dense as in either.
  const index = volume.indexOf(add(closeup.center, normal, depthOf(pane)))[axis];
  const offset = depthOf(pane) + (Math.round(index) - index) / volume.indexOf(normal, true)[axis];
  const around = add(closeup.center, add(closeup.middle, closeup.center, -1), Math.min(1, display.zoom ** -2));
  const middle = add(around, normal, dot(add(closeup.center, around, -1), normal) + offset);
  return { middle, right, down, width };
}

function redraw() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(() => {
    if (!$(".comparison")) return;
    const widths = closeups().map((closeup) => closeup.width);
    // This study's own width, and a little more where a match is much larger.
    const width = clamp(0.75 * Math.max(...widths), widths[0], 1.3 * widths[0]) / display.zoom;
    const look = { ...display, windows: windows() };
    for (const pane of panes.filter((one) => one.closeup && one.isVisible)) {
      pane.screen.draw(pane.closeup, viewOf(pane, width), look);
      const offset = Math.round(10 * depthOf(pane)) / 10;
      pane.screen.write(".place", offset ? `${offset > 0 ? "+" : "−"}${Math.abs(offset)} mm` : "");
    }
    if ($("#tools")) showTools(look.windows);
  });
}

function showTools(current) {
  const [anatomy, uptake] = [layer("anatomy"), layer("uptake")];
  for (const button of document.querySelectorAll("[data-plane]")) {
    button.ariaPressed = button.dataset.plane === sharedPlane();
    button.disabled = !sharedPlane();
  }
  $("#outlines").ariaPressed = display.outlines;
  $("#window").parentElement.hidden = !anatomy;
  $("#uptake").parentElement.hidden = !uptake;
  $("#fusion").parentElement.hidden = !anatomy || !uptake;
  $("#fusion").value = display.fusion;
  if (anatomy) showWindow($("#window"), anatomy, current[anatomy.name]);
  if (uptake) {
    const [low, high] = current[uptake.name];
    $("#uptake").value = Math.log2(high / usualTop());
    $("#uptake-range").value = `${Number(low.toFixed(1))} to ${high.toFixed(1)} ${uptake.unit}`;
  }
}

function choose(step) {
  const cards = [...document.querySelectorAll(".match")];
  const card = cards[clamp(cards.findIndex(({ id }) => id === chosen) + step, 0, cards.length - 1)];
  $(".chosen")?.classList.remove("chosen");
  card?.classList.add("chosen");
  card?.querySelector(".screen").scrollIntoView({ block: "nearest" });
  chosen = card?.id;
}

export function showFinding(finding) {
  attempt(() => go(addressWith({ finding, case: "" })));
}

/** Count from the finding that was last asked for, so that no quick press is lost. */
function nextFinding(step) {
  const all = [...document.querySelectorAll(".findings [data-finding]")];
  const asked = addressWith().searchParams.get("finding");
  const current = all.find(({ dataset }) => dataset.finding === asked) ?? all.find((one) => one.ariaCurrent);
  const next = all[all.indexOf(current) + step];
  if (next) showFinding(next.dataset.finding);
}

const chosenPane = () => panes.find(({ element }) => element.closest(".chosen"));
const zoom = (factor) => () => set({ zoom: clamp(display.zoom * factor, 0.5, 8) });
const scaleUptake = (factor) => () => adjust(layer("uptake"), ([low, high]) => [low, low + (high - low) * factor]);
const press = (selector) => () => $(selector)?.click();

export const keys = {
  ArrowUp: (event) => scroll(1, event.shiftKey && chosenPane()),
  ArrowDown: (event) => scroll(-1, event.shiftKey && chosenPane()),
  ArrowLeft: () => choose(-1),
  ArrowRight: () => choose(1),
  ...Object.fromEntries([1, 2, 3, 4, 5].map((number) => [number, () => preset(number - 1)])),
  0: () => ((display = defaults()), turn(null)),
  "+": zoom(1.25),
  "=": zoom(1.25),
  "-": zoom(0.8),
  ",": scaleUptake(0.8),
  ".": scaleUptake(1.25),
  p: () => turn(Object.keys(PLANES)[(PLANES[sharedPlane() ?? "sagittal"].axis + 1) % 3]),
  f: () => set({ fusion: { 0: FUSED, 1: 0 }[display.fusion] ?? 1 }),
  o: () => set({ outlines: !display.outlines }),
  j: () => nextFinding(1),
  k: () => nextFinding(-1),
  s: press(".chosen .verdict.s"),
  n: press(".chosen .verdict.n"),
  v: () => $($(".chosen") ? ".chosen .viewer" : ".patient .viewer")?.click(),
  m: press("#more"),
  "?": () => void $("#help").togglePopover(),
};

addEventListener("resize", redraw);
