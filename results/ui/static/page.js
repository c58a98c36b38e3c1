// The server renders every view. This asks for the same address again, and changes only what differs,
// so that focus, scrolling, typed text and a plot's zoom all stay as they are.

import { draw } from "./figures.js";
import { keepingFocus } from "./focus.js";

// After an answer or a drawing, it rests this many times as long, so that an open page takes little from the sweep.
const REST = 30;
const POLL_MS = { least: 1500, most: 3800 };
const MOST_PLOT_REST_MS = 15000;
// How long an answer may take before the banner shows, and before the page asks anew.
const ANSWER_MS = { late: 8000, lost: 60000 };
const NO_ANSWER = "The server does not answer.";
// The user's own choices, which the server does not know.
const KEPT_ATTRIBUTES = ["aria-pressed", "style"];
const page = document.getElementById("page");
const banner = document.getElementById("stale");
let updatedAt = new Date();
let whyStale = "";
let drawAfter = 0;
let answerMs = 0;
let latestRequest = 0;
let shownAddress = location.href;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.classList.contains("plot")) {
    old.dataset.figure = fresh.dataset.figure;
    old.ariaLabel = fresh.getAttribute("aria-label");
    return;
  }
  const { value, checked } = fresh;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (KEPT_ATTRIBUTES.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  patchChildren(old, fresh);
  if (old.type === "checkbox") old.checked = checked;
  else if (old.matches("input, select") && old !== document.activeElement) old.value = value;
}

function patchChildren(parent, fresh) {
  const named = new Map([...parent.children].filter((node) => node.id).map((node) => [node.id, node]));
  const unnamed = Map.groupBy([...parent.childNodes].filter((node) => !node.id), (node) => node.nodeName);
  const wanted = [...fresh.childNodes].map((node) => {
    const old = node.id ? named.get(node.id) : unnamed.get(node.nodeName)?.shift();
    if (old) patch(old, node);
    return old ?? node;
  });
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes]) {
    if (kept.has(node)) continue;
    node.querySelectorAll?.(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
    node.remove();
  }
  wanted.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function showBanner(cause = whyStale) {
  whyStale = cause;
  const undrawn = page.querySelector(".undrawn") ? "A figure could not be drawn. The rest of this page is up to date." : "";
  const text = cause ? `Not updated since ${updatedAt.toLocaleTimeString()}. ${cause}` : undrawn;
  if (banner.textContent !== text) keepingFocus(() => Object.assign(banner, { textContent: text, hidden: !text }));
}

// Gives the reason why the page could not be brought up to date, if there is one.
async function update(request) {
  const address = location.href;
  const headers = address === shownAddress && page.dataset.tag ? { "If-None-Match": page.dataset.tag } : {};
  const started = performance.now();
  let response, text;
  try {
    response = await fetch(address, { headers, signal: AbortSignal.timeout(ANSWER_MS.lost) });
    text = await response.text();
  } catch {
    return NO_ANSWER;
  }
  answerMs = performance.now() - started;
  if (request !== latestRequest || response.status === 304) return "";
  if (response.status === 403) return "The server was started again, and has printed a new address.";
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("page");
  if (!fresh) return `The server failed with error ${response.status}; see its terminal.`;
  // A fault of the storage may pass, so the last view stays.
  if (!response.ok && !page.querySelector("#fault")) return fresh.querySelector("#fault").textContent;
  keepingFocus(() => patch(page, fresh));
  shownAddress = address;
  return "";
}

async function load() {
  const request = ++latestRequest;
  const isSame = location.href === shownAddress;
  const late = setTimeout(() => request === latestRequest && showBanner(NO_ANSWER), ANSWER_MS.late);
  const cause = await update(request).catch((error) => {
    delete page.dataset.tag;
    return `It could not be redrawn: ${error.message}`;
  });
  clearTimeout(late);
  if (request !== latestRequest) return;
  if (!cause) updatedAt = new Date();
  showBanner(cause);
  if (isSame && performance.now() < drawAfter) return;
  // Not awaited, so that no figure can hold up the next update.
  draw().then((spent) => (drawAfter = performance.now() + Math.min(MOST_PLOT_REST_MS, REST * (spent ?? 0))));
}

function go(address, how = "pushState") {
  const target = new URL(address, location.href);
  if (target.pathname !== location.pathname) return location.assign(target);
  history[how](null, "", target);
  return load();
}

function submit(form, startsOver) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  if (startsOver) query.delete("page");
  go(`?${query}`, "replaceState");
}

page.addEventListener("input", ({ target }) => submit(target.form, target.type === "search"));
page.addEventListener("submit", (event) => event.preventDefault());
page.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || link.pathname !== location.pathname || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.href);
});
addEventListener("popstate", load);
addEventListener("follow", ({ detail }) => go(detail));
addEventListener("drawn", () => showBanner());
document.addEventListener("visibilitychange", () => document.hidden || load());

draw();
(async () => {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, Math.min(POLL_MS.most, Math.max(POLL_MS.least, REST * answerMs))));
    if (!document.hidden) await load().catch(console.error);
  }
})();
