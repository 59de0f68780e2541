// Drawing a lesion on a series. The node gets all that the reader did, and answers with the outline and its matches.

import * as comparison from "./comparison.js";
import { toast, wordsFor } from "./notices.js";
import { Screen, showWindow } from "./screen.js";
import { request } from "./sending.js";
import { Slices } from "./slices.js";
import { add, clamp, dot, unpack } from "./voxels.js";

const SHORTEST_DRAG_PX = 5;
const COLORS = { known: "#9aa7b8", outline: "#ffc14d", add: "#6fbf8f", erase: "#e5807a" };
const $ = (selector) => document.querySelector(selector);
const distance = (a, b) => Math.hypot(...add(a, b, -1));
const brief = (point) => point.map((mm) => Math.round(100 * mm) / 100);

let facts, screen, slices, windows, shade, outline, cursor, path, focus, frame, searching, isOutlineInView;
let tool = "outline";
let zoom = 1;
/** Each state of the drawing, for Undo. The last is the one that was asked for, and `shown` are those that were answered. */
let steps = [];
let shown = [];

export function begin() {
  facts = JSON.parse($(".marking").dataset.marking);
  screen = new Screen($("#series-screen"), (count) => slices.scroll(count));
  slices = new Slices($("#slice"), `/api/studies/${facts.study}/slices/NUMBER?${new URLSearchParams({ series: facts.series })}`, screen, redraw);
  screen.onWindowDrag(2, (change) => redraw((shade = change(shade))));
  screen.element.addEventListener("pointerdown", (event) => event.button === 0 && screen.view && press(screen.pointAt(event)));
  screen.element.addEventListener("pointermove", (event) => screen.view && moveTo(screen.pointAt(event)));
  screen.element.addEventListener("pointerup", (event) => event.button === 0 && release());
  screen.element.addEventListener("pointercancel", () => redraw((path = null)));
  for (const button of document.querySelectorAll("[data-tool]")) button.onclick = () => choose(button.dataset.tool);
  $("#series").onchange = ({ target }) => location.replace(`?${new URLSearchParams({ series: target.value })}`);
  $("#shade").onchange = ({ target }) => preset(target.selectedIndex);
  $("#radius").oninput = redraw;
  $("#flat").onclick = keys.t;
  $("#undo").onclick = keys.z;
  $("#closer").onclick = keys["+"];
  $("#farther").onclick = keys["-"];
  $("#found").onclick = ({ target }) => target.id === "more" && keys.m();
  addEventListener("resize", redraw);
}

const radius = () => Number($("#radius").value);
const drawing = () => steps.at(-1);
const isInImage = (point) => !Number.isNaN(slices.current.anatomy.volume.at(point));

function choose(name) {
  if (name === "outline" || drawing()) tool = name;
  redraw((path = null));
}

function press(point) {
  if (!isInImage(point)) return;
  [cursor, path] = [point, [point]];
  redraw();
}

function moveTo(point) {
  if (!isInImage(point)) return;
  cursor = point;
  if (path && tool === "outline") path = [path[0], point];
  else if (path && distance(path.at(-1), point) > radius() / 2) path.push(point);
  redraw();
}

function release() {
  if (!path) return;
  const points = [...path, cursor].map(brief);
  path = null;
  if (tool !== "outline") {
    const sweep = { path_mm: points, radius_mm: radius(), erases: tool === "erase" };
    return search([...steps, { ...drawing(), sweeps: [...drawing().sweeps, sweep] }]);
  }
  const isDrag = distance(points[0], cursor) > (SHORTEST_DRAG_PX * screen.view.width) / screen.element.clientWidth;
  const stroke = isDrag ? [points[0], points.at(-1)] : [points[0]];
  search([...steps, { series_uid: facts.series, stroke_mm: stroke, sweeps: [], flat: drawing()?.flat ?? false }]);
}

/** Ask for the last of these steps. Only the latest answer is shown, and after a refusal the drawing is as before. */
async function search(asked, count) {
  const ticket = (searching = {});
  steps = asked;
  redraw();
  try {
    const answer = asked.length ? await answerTo(asked.at(-1), count) : { page: $("#nothing-found").innerHTML };
    if (ticket !== searching) return;
    const file = answer.voxels && unpack(Uint8Array.from(atob(answer.voxels), (one) => one.charCodeAt(0)).buffer);
    [shown, outline] = [asked, file?.closeups[1].outline];
    $("#found").innerHTML = answer.page;
    if (file) comparison.begin({ drawn: file });
    toast("");
  } catch (error) {
    if (ticket !== searching) return;
    steps = shown;
    toast(wordsFor(error));
  }
  searching = null;
  if (!drawing()) tool = "outline";
  redraw();
}

async function answerTo(asked, count) {
  const response = await request(`POST /api/studies/${facts.study}/search`, { ...asked, count });
  const answer = await response.json().catch(() => ({}));
  if (response.status === 413) throw new Error("The outline takes no more corrections. Keep it, or outline the lesion anew.");
  if (!response.ok) throw new Error(answer.detail ?? "The node met an error.");
  return answer;
}

/** The slice in view: whole, or zoomed around the place where the reader was when they zoomed. */
function view() {
  const { anatomy, middle, width } = slices.current;
  const { right, down } = anatomy.volume.plane();
  const away = add(focus ?? middle, middle, -1);
  const most = (width - width / zoom) / 2;
  const [x, y] = [right, down].map((way) => clamp(dot(away, way), -most, most));
  return { middle: add(add(middle, right, x), down, y), right, down, width: width / zoom };
}

function redraw() {
  frame ??= requestAnimationFrame(() => {
    frame = null;
    if (!slices.current) return;
    const { anatomy } = slices.current;
    const { normal } = anatomy.volume.plane();
    const seen = view();
    windows ??= anatomy.windows;
    shade ??= windows[facts.window] ?? Object.values(windows)[0];
    if (cursor) cursor = add(cursor, normal, dot(add(seen.middle, cursor, -1), normal));
    if (path && !isInImage(path[0])) path = null; // the reader has scrolled away from it
    drawSlice(seen);
    drawMarks(seen, normal);
    showControls();
  });
}

function drawSlice(seen) {
  const { anatomy } = slices.current;
  if (!screen.draw({ anatomy, outline }, seen, { windows: { [anatomy.name]: shade }, outlines: true })) return;
  showWindow($("#shade"), { windows }, shade);
  isOutlineInView = Boolean(outline?.volume.slice(seen, 256, 1).some((share) => share >= 0.5));
}

/** The known findings, the reader's hand and what it is drawing, on a canvas above the slice. */
function drawMarks({ middle, right, down, width }, normal) {
  const canvas = $("#marks");
  canvas.width = canvas.height = Math.round(canvas.clientWidth * devicePixelRatio);
  const pen = Object.assign(canvas.getContext("2d"), { lineCap: "round", lineJoin: "round" });
  const perMm = canvas.width / width;
  const place = (point) => [right, down].map((way) => (dot(add(point, middle, -1), way) + width / 2) * perMm);
  const trace = (strokeStyle, lineWidth, shape) => {
    Object.assign(pen, { strokeStyle, lineWidth }).beginPath();
    shape();
    pen.stroke();
  };
  const circle = (center, size, color) => trace(color, 1.5, () => pen.arc(...place(center), size, 0, 2 * Math.PI));
  for (const [center, size] of facts.findings) {
    if (Math.abs(dot(add(center, middle, -1), normal)) <= Math.max(size, 3)) circle(center, (Math.max(size, 3) + 3) * perMm, COLORS.known);
  }
  const isBrush = tool !== "outline";
  const follow = () => [path[0], ...path, cursor].forEach((point) => pen.lineTo(...place(point)));
  if (path) trace(COLORS[tool] + (isBrush ? "80" : ""), isBrush ? 2 * radius() * perMm : 2, follow);
  if (cursor) circle(cursor, isBrush ? radius() * perMm : 4, COLORS[tool]);
}

function showControls() {
  for (const button of document.querySelectorAll("[data-tool]")) {
    button.ariaPressed = button.dataset.tool === tool;
    button.disabled = button.dataset.tool !== "outline" && !drawing();
  }
  $("#radius-text").value = `${2 * radius()} mm`;
  $("#flat").ariaPressed = Boolean(drawing()?.flat);
  $("#flat").disabled = $("#undo").disabled = !drawing();
  $("#found").ariaBusy = searching ? true : null;
  $("#searching").hidden = !searching;
  $("#elsewhere").hidden = !outline || isOutlineInView || Boolean(searching);
  $("#keep").disabled = !isOutlineInView || Boolean(searching);
  $("#keep").dataset.body = JSON.stringify({ kind: "outline", drawing: drawing() });
}

function preset(number) {
  if (windows) redraw((shade = Object.values(windows)[number] ?? shade));
}

function zoomBy(factor) {
  if (zoom === 1 || factor > 1) focus = outline && !screen.pointer ? outline.volume.middle : (cursor ?? focus);
  redraw((zoom = clamp(zoom * factor, 1, 8)));
}

/** Move the cursor by a hundredth of the picture, or faster while the key is held. A zoomed picture follows it. */
const nudge = (x, y) => (event) => {
  if (!screen.view) return;
  const { middle, right, down, width } = screen.view;
  const step = (width / 100) * (event.repeat ? 2 : 0.5);
  moveTo(add(add(cursor ?? middle, right, step * x), down, step * y));
  if (cursor && distance(cursor, middle) > 0.45 * width) focus = cursor;
  screen.element.focus();
};
const arrow = (x, y) => (event) => (event.shiftKey || path ? nudge(x, y)(event) : slices.scroll(-y));
const resize = (by) => () => redraw(($("#radius").value = radius() + by));
/** Space and Enter belong to a button or link that has the focus. */
const unlessTaken = (act) => (event) => !event.target.matches("a, button, summary") && void (event.repeat || act());

export const keys = {
  ArrowUp: arrow(0, -1),
  ArrowDown: arrow(0, 1),
  ArrowLeft: arrow(-1, 0),
  ArrowRight: arrow(1, 0),
  PageUp: () => slices.scroll(10),
  PageDown: () => slices.scroll(-10),
  " ": unlessTaken(() => screen.view && (path || press(cursor ?? screen.view.middle), release())),
  d: () => void (screen.view && press(cursor ?? screen.view.middle)),
  Escape: () => choose(tool),
  Enter: unlessTaken(() => $("#keep").click()),
  o: () => choose("outline"),
  a: () => choose("add"),
  e: () => choose("erase"),
  "[": resize(-0.5),
  "]": resize(0.5),
  t: () => void (drawing() && search([...steps, { ...drawing(), flat: !drawing().flat }])),
  z: () => void (drawing() && search(steps.slice(0, -1))),
  m: () => void ($("#more") && search(steps, Number($("#more").value))),
  "+": () => zoomBy(1.5),
  "=": () => zoomBy(1.5),
  "-": () => zoomBy(1 / 1.5),
  "?": () => void $("#help").togglePopover(),
  ...Object.fromEntries([1, 2, 3, 4, 5].map((number) => [number, () => preset(number - 1)])),
};
