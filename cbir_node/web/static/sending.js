// Sends the change that a control describes, and shows the page as it then is.
//
// data-send     the method and the address
// data-body     JSON, to which a menu adds its own value
// data-confirm  a question to ask first
// data-busy     what to say meanwhile
// data-done     what to say afterward, unless the answer has an `outcome`
// data-then     the address to show next, in which ID stands for the answer's id

import { toast } from "./notices.js";
import * as session from "./session.js";
import { addressWith, attempt, go } from "./updating.js";

const MOST_AWAITED = 100;

export function send(control) {
  if (control.ariaBusy || (control.dataset.confirm && !confirm(control.dataset.confirm))) return;
  const { send: route, body = "{}", busy = "", done = "", then } = control.dataset;
  const content = { ...JSON.parse(body), ...(control.name && { [control.name]: control.value }) };
  attempt(async () => {
    control.ariaBusy = true;
    toast(busy, "busy");
    const response = await request(route, content).finally(() => {
      control.ariaBusy = null;
      delete control.dataset.edited;
    });
    const answer = await response.json().catch(() => ({}));
    if (!response.ok) {
      await go(addressWith(), { isStep: false }); // someone else's change may be the cause
      throw new Error(answer.detail ?? "The node met an error.");
    }
    if (answer.study_uids?.length === 0) throw new Error("The archive has no CT, PET or MR study like that.");
    if (route === "POST /logout") session.announceLogout();
    toast(answer.outcome ? answer.outcome.replace(/^./, (first) => first.toUpperCase()) : done, "good");
    const next = addressWith(answer.study_uids && { awaiting: "" }, then?.replace(/=ID\b/, `=${answer.id}`));
    for (const uid of answer.study_uids?.slice(0, MOST_AWAITED) ?? []) next.searchParams.append("awaiting", uid);
    if (next.pathname === location.pathname) await go(next, { isStep: false });
    else location.assign(next);
  });
}

/** A login in another tab changes the CSRF token, so a refusal is tried once more with the new one. */
export async function request(route, content) {
  const [method, address] = route.split(" ");
  const token = session.csrfToken();
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": token };
  const response = await fetch(address, { method, headers, body: JSON.stringify(content) });
  if (response.status !== 401 && response.status !== 403) return response;
  await session.check({ isChangeLost: address !== "/logout" });
  return token === session.csrfToken() ? response : request(route, content);
}
