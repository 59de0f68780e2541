// Keeps the page and its address true. New content is merged into the old, so typing, focus and selections stay.
//
// The merge leaves alone an element with `data-kept`, which belongs to a script or to the reader,
// and a control with `data-edited`, whose value is not in force yet.

import { showStaleness, toast, wordsFor } from "./notices.js";
import * as session from "./session.js";

const $ = (selector) => document.querySelector(selector);
const PATIENCE_MS = 20_000;
const SESSION_CHECK_S = 5;
const LONGEST_CLICK_MS = 1000;

let shown = { main: $("main").cloneNode(true), address: addressOf($("main"), location.href) };
let wanted = shown.address;
let latest = 0;
let underWay = 0;
let answeredAt = Date.now();
let timer;
let clickEnded;

export const isBusy = () => underWay > 0;

/** The address that was last asked for, with some parameters changed. "" removes one. */
export function addressWith(changes = {}, base = wanted) {
  const address = new URL(base, location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") address.searchParams.delete(name);
    else address.searchParams.set(name, value);
  }
  return address;
}

/** Do what the reader asked for. If it fails, say why, and put every control back to what is in force. */
export async function attempt(action) {
  underWay++;
  try {
    await action();
  } catch (error) {
    toast(wordsFor(error));
    history.replaceState(null, "", (wanted = shown.address));
    forgetEdits();
    show();
  } finally {
    underWay--;
  }
}

/** Show this page at another address. Back undoes it if it is a step. */
export async function go(address, { isStep = true, headers = {} } = {}) {
  const ticket = ++latest;
  wanted = String(address);
  const response = await fetch(address, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 204) return noteAnswer(); // the stamp that was sent still holds
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const main = page.querySelector("main");
  if (main && response.status < 500 && page.body.dataset.user !== document.body.dataset.user) await session.lock();
  await clickEnded;
  if (ticket !== latest) return;
  if (!response.ok) throw new Error(main?.querySelector("p")?.textContent ?? "The node met an error.");
  wanted = addressOf(main, wanted);
  history[isStep && wanted !== location.href ? "pushState" : "replaceState"](null, "", wanted);
  const isNew = !main.isEqualNode(shown.main);
  shown = { main, address: wanted };
  if (isNew || !headers["X-Refresh"]) show();
  noteAnswer();
}

export function forgetEdits() {
  for (const control of document.querySelectorAll("[data-edited]")) delete control.dataset.edited;
}

/** Make the page what the node last said. */
export function show() {
  const callbacks = {
    beforeNodeMorphed: (old) => !old.matches?.("[data-kept], [data-edited], [aria-busy]"),
    beforeAttributeUpdated: (name) => name !== "open",
  };
  Idiomorph.morph($("main"), shown.main.cloneNode(true), { callbacks });
  document.dispatchEvent(new Event("shown"));
}

/** A page may name its own address, so that it stays on the study and the finding that it shows. */
function addressOf(main, asked) {
  return new URL(main.dataset.address ? main.dataset.address + new URL(asked).hash : asked, asked).href;
}

function noteAnswer() {
  answeredAt = Date.now();
  showStaleness(null);
  schedule();
}

function schedule() {
  clearTimeout(timer);
  if (document.body.dataset.user) timer = setTimeout(refresh, 1000 * (Number($("main").dataset.refresh) || SESSION_CHECK_S));
}

async function refresh() {
  const headers = { "X-Refresh": shown.main.dataset.stamp };
  try {
    if ($("main").dataset.refresh && !document.hidden && !underWay) await go(wanted, { isStep: false, headers });
    else await session.check({ signal: AbortSignal.timeout(PATIENCE_MS) }).then(noteAnswer);
  } catch (error) {
    showStaleness(error, answeredAt);
    if (Date.now() - answeredAt > 60_000 * document.body.dataset.idleMinutes) session.lock();
  }
  schedule();
}

// A click is lost if its control moves away between the press and the release, so new content waits for it.
addEventListener("pointerdown", () => {
  clickEnded = new Promise((resolve) => {
    addEventListener("pointerup", () => setTimeout(resolve), { once: true });
    setTimeout(resolve, LONGEST_CLICK_MS);
  });
});
addEventListener("popstate", () => {
  forgetEdits();
  attempt(() => go(location.href, { isStep: false }));
});
document.addEventListener("visibilitychange", () => document.body.dataset.user && !document.hidden && refresh());

history.replaceState(null, "", wanted);
schedule();
