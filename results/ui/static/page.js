// The server renders every view. This asks for the same address again, and changes only what differs,
// so that focus, scrolling, typed text and a plot's zoom all stay as they are.
"use strict";

// After an answer or a drawing, it rests this many times as long, so that an open page takes little from the sweep.
const REST = 30;
const POLL_MS = { least: 1500, most: 3800 };
const MOST_PLOT_REST_MS = 15000;
const plotlySource = document.currentScript.dataset.plotly;
const page = document.getElementById("page");
const dark = matchMedia("(prefers-color-scheme: dark)");
let plotlyLoaded;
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
    return;
  }
  const { value, checked } = fresh;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const item of fresh.attributes) if (old.getAttribute(item.name) !== item.value) old.setAttribute(item.name, item.value);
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

function themed(layout) {
  const style = getComputedStyle(document.body);
  const grid = style.getPropertyValue("--line");
  const axis = (own) => ({ gridcolor: grid, zerolinecolor: grid, automargin: true, ...own });
  return {
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
    uirevision: "kept",
    paper_bgcolor: style.backgroundColor,
    plot_bgcolor: style.backgroundColor,
    font: { color: style.color, family: style.fontFamily, size: 12 },
    margin: { l: 10, r: 10, t: 26, b: 10 },
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", maxheight: 0.3 },
    hovermode: "closest",
    hoverlabel: { namelength: -1 },
  };
}

async function draw() {
  const stateOf = (plot) => dark.matches + plot.dataset.figure;
  const stale = [...page.querySelectorAll(".plot")].filter((plot) => plot.drawn !== stateOf(plot));
  if (!stale.length) return;
  await (plotlyLoaded ??= new Promise((loaded) => {
    document.head.append(Object.assign(document.createElement("script"), { src: plotlySource, onload: loaded }));
  }));
  const started = performance.now();
  const isUpdate = stale.every((plot) => plot.drawn);
  for (const plot of stale) {
    const isNew = !plot.drawn;
    const { data, layout } = JSON.parse(plot.dataset.figure);
    plot.drawn = stateOf(plot);
    const buttons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
    await Plotly.react(plot, data, themed(layout), { responsive: true, displaylogo: false, modeBarButtons: buttons });
    if (isNew) plot.on("plotly_click", ({ points }) => points[0].customdata && go(points[0].customdata));
  }
  if (isUpdate) drawAfter = performance.now() + Math.min(MOST_PLOT_REST_MS, REST * (performance.now() - started));
}

async function load() {
  const request = ++latestRequest;
  const address = location.href;
  const isSame = address === shownAddress;
  const started = performance.now();
  let response, text;
  try {
    response = await fetch(address, { headers: isSame && page.dataset.tag ? { "If-None-Match": page.dataset.tag } : {} });
    text = await response.text();
  } catch {
    text = "";
  }
  answerMs = performance.now() - started;
  if (request !== latestRequest) return;
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("page");
  document.getElementById("offline").hidden = Boolean(fresh) || response?.status === 304;
  if (fresh) {
    const focused = document.activeElement;
    patch(page, fresh);
    // A row that has moved in its table loses the focus.
    if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
    shownAddress = address;
  }
  if (!isSame || performance.now() >= drawAfter) await draw();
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
dark.addEventListener("change", draw);

(async () => {
  await draw();
  for (;;) {
    await new Promise((wake) => setTimeout(wake, Math.min(POLL_MS.most, Math.max(POLL_MS.least, REST * answerMs))));
    if (!document.hidden) await load().catch(console.error);
  }
})();
