// Hands the reader's clicks, typing and keys to the parts of the page.

import * as comparison from "./comparison.js";
import * as filters from "./filters.js";
import * as marking from "./marking.js";
import { toast } from "./notices.js";
import { send } from "./sending.js";
import { isBusy, show } from "./updating.js";

const $ = (selector) => document.querySelector(selector);
const UNSAVED = "Enter saves this label, and Esc leaves it as it was.";
let usesPointer = false;
let isStepping = false;

function begin() {
  filters.begin();
  if ($(".comparison") && !$(".marking")) comparison.begin();
}

/** A key that is held down, or pressed before the next proposal is shown, decides nothing. */
function reviewKeys() {
  const press = (control) => (event) => void (event.repeat || isBusy() || control.click());
  const controls = [...document.querySelectorAll(".review [aria-keyshortcuts]")];
  return Object.fromEntries(controls.map((control) => [control.getAttribute("aria-keyshortcuts"), press(control)]));
}

const isUnsaved = (menu) => menu.matches("select[data-send][data-edited]:not([aria-busy])");

document.addEventListener("click", (event) => {
  const control = event.target.closest("button[data-send], a[data-swap]");
  if (!control || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (control.href) filters.follow(control);
  else send(control);
});

// A half-typed date has no value and sends no event, so a field counts as edited from the moment of its focus.
for (const kind of ["focusin", "input"]) {
  document.addEventListener(kind, ({ target }) => {
    if (target.matches(kind === "input" ? ".filters [name], select[data-send]" : ".filters input")) target.dataset.edited = "";
  });
}

document.addEventListener("change", ({ target }) => {
  // A closed menu changes its value at each arrow or letter, and that is no choice yet.
  if (target.dataset.send && isStepping) toast(UNSAVED, "good");
  else if (target.dataset.send) send(target);
  else if (target.id === "other-findings") comparison.showFinding(target.value);
  else if (target.closest(".filters")) filters.apply(target.form);
  else if (target.form?.querySelector(".problem")) filters.validate(target.form);
});

document.addEventListener("focusout", ({ target }) => {
  if (target.matches(".filters input")) setTimeout(filters.begin);
  if (!isUnsaved(target)) return;
  delete target.dataset.edited;
  toast("");
  setTimeout(show);
});

document.addEventListener("submit", (event) => event.target.matches(".filters") && event.preventDefault());
document.addEventListener("pointerdown", () => ([usesPointer, isStepping] = [true, false]));
document.addEventListener("keyup", () => (isStepping = false));

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isCombined = event.ctrlKey || event.metaKey || event.altKey;
  if (key === "Tab") usesPointer = false;
  isStepping = !isCombined && !["Enter", " ", "Tab", "F4"].includes(key);
  if (key === "Enter" && isUnsaved(target)) return event.preventDefault(), send(target);
  // A menu keeps the focus after a click, and the arrow that is meant to scroll must not change it.
  const isLeftOver = usesPointer && target.matches("select");
  if (isLeftOver || key === "Escape") target.blur();
  if (isLeftOver && !isCombined) event.preventDefault();
  const isTyping = !isLeftOver && target.matches("input:not([type=range]), select");
  if (isTyping || isCombined) return;
  if (target.matches("[type=range]") && /^Arrow(Left|Right)$/.test(key) && !event.shiftKey) return;
  const own = $(".marking") ? marking.keys : $(".comparison") ? comparison.keys : reviewKeys();
  const action = { "/": () => $("#search")?.focus(), ...own }[key.length > 1 ? key : key.toLowerCase()];
  if (action && action(event) !== false) event.preventDefault();
});

document.addEventListener("shown", begin);
// A label that was chosen while the scripts were still loading has not been saved.
for (const menu of document.querySelectorAll("select[data-send]")) menu.value = menu.querySelector("[selected]")?.value ?? "";
begin();
filters.catchUp();
if ($(".marking")) marking.begin();
