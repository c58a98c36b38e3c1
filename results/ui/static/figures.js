// Drawing the figures that the server describes, with the zoom and the hidden series that the user has chosen.

const AXES = ["xaxis", "yaxis"];
const HEIGHT = 290;
// For each key and button: the factor on both ranges, and the shift of each as a share of its length.
const MOVES = {
  "+": [0.5, 0, 0], "=": [0.5, 0, 0], "-": [2, 0, 0],
  ArrowLeft: [1, -0.2, 0], ArrowRight: [1, 0.2, 0], ArrowDown: [1, 0, -0.2], ArrowUp: [1, 0, 0.2],
};
const dark = matchMedia("(prefers-color-scheme: dark)");
// By plot and axis title, and in the data's own units, since an axis may turn logarithmic or linear.
const zooms = new Map();
let queue = Promise.resolve();

const zoomOf = (plot) => zooms.get(plot.id) ?? {};
const zoomKey = (name, axis) => `${name} ${axis.title?.text}`;
const legendOf = (plot) => [...plot.closest("figure").querySelectorAll(".legend button")];
const hiddenIn = (plot) => legendOf(plot).filter((key) => key.ariaPressed === "false").map((key) => key.value);
const stateOf = (plot) => JSON.stringify([dark.matches, plot.clientWidth, zoomOf(plot), hiddenIn(plot)]) + plot.dataset.figure;

function zoomed(axis, range) {
  if (!range) return axis;
  if (axis.type !== "log") return { ...axis, range, autorange: false };
  const { dtick, ...rest } = axis;
  const canBeLog = Math.min(...range) > 0;
  return { ...rest, type: canBeLog ? "log" : "linear", range: canBeLog ? range.map(Math.log10) : range, autorange: false };
}

// The names of marks are upright, so one that is within a line of the next would print over it.
function spaced(annotations, range, width) {
  const upright = annotations.filter((note) => note.textangle);
  const isNear = (a, b) => Math.abs((a.x - b.x) / (range[1] - range[0])) * (width - 80) < 13;
  return annotations.filter((note) => !note.textangle || !upright.slice(upright.indexOf(note) + 1).some((next) => isNear(note, next)));
}

function describe(plot) {
  const { data, layout } = JSON.parse(plot.dataset.figure);
  const style = getComputedStyle(document.body);
  const grid = style.getPropertyValue("--line");
  const hidden = hiddenIn(plot);
  for (const name of AXES) {
    const usual = { gridcolor: grid, zerolinecolor: grid, automargin: true, exponentformat: "power", minexponent: 9 };
    layout[name] = { ...usual, separatethousands: true, ticklabelstandoff: 3, ...zoomed(layout[name], zoomOf(plot)[zoomKey(name, layout[name])]) };
  }
  // Plotly leaves too little room for an amount such as 1,250,000.
  const isWide = data.some((trace) => trace.x.some((value) => Math.abs(value) >= 1e5));
  if (isWide) layout.xaxis.nticks = Math.max(3, Math.round(plot.clientWidth / (layout.yaxis.ticktext ? 130 : 90)));
  return {
    data: data.map((trace) => ({ ...trace, visible: !hidden.includes(trace.uid) })),
    layout: {
      height: HEIGHT,
      ...layout,
      width: plot.clientWidth,
      annotations: spaced(layout.annotations ?? [], layout.xaxis.range, plot.clientWidth),
      paper_bgcolor: style.backgroundColor,
      plot_bgcolor: style.backgroundColor,
      font: { color: style.color, family: style.fontFamily, size: 12 },
      margin: { l: 10, r: 14, t: 8, b: 10 },
      showlegend: false,
      hovermode: "closest",
      hoverlabel: { namelength: -1 },
    },
    config: { displayModeBar: false, doubleClick: false, showTips: false },
  };
}

function noteZoom(plot, changes) {
  for (const name of AXES.filter((name) => Object.keys(changes).some((key) => key.startsWith(`${name}.range`)))) {
    const axis = plot.layout[name];
    const range = axis.range.map((end) => (axis.type === "log" ? 10 ** end : end));
    zooms.set(plot.id, { ...zoomOf(plot), [zoomKey(name, axis)]: range });
  }
  draw();
}

function act(plot, key) {
  if (!plot.layout) return;
  if (key === "0") {
    zooms.delete(plot.id);
    draw();
  } else if (key === "save") {
    const { data, layout } = describe(plot);
    const filename = plot.closest("figure").querySelector("h2").textContent;
    const showlegend = legendOf(plot).length > 0;
    Plotly.downloadImage({ data, layout: { ...layout, showlegend } }, { filename, width: 900, height: layout.height + 200 });
  } else {
    const [factor, ...shifts] = MOVES[key];
    Plotly.relayout(plot, Object.fromEntries(AXES.map((name, index) => {
      const [low, high] = plot.layout[name].range;
      const middle = (low + high) / 2 + shifts[index] * (high - low);
      return [`${name}.range`, [-0.5, 0.5].map((side) => middle + side * factor * (high - low))];
    })));
  }
}

function loadPlotly() {
  return new Promise((onload, fail) => {
    const script = Object.assign(document.createElement("script"), { src: new URL("plotly.js", import.meta.url), onload });
    script.onerror = () => fail(new Error("Plotly did not load"));
    document.head.append(script);
  });
}

async function drawOne(plot) {
  const isNew = !plot.data;
  try {
    if (!window.Plotly) await loadPlotly();
    if (isNew) plot.replaceChildren();
    plot.drawn = stateOf(plot);
    await Plotly.react(plot, describe(plot));
    plot.classList.remove("undrawn");
    if (!isNew) return;
    plot.on("plotly_relayout", (changes) => noteZoom(plot, changes));
    plot.on("plotly_doubleclick", () => act(plot, "0"));
    plot.on("plotly_click", ({ points: [{ customdata }] }) => customdata && dispatchEvent(new CustomEvent("follow", { detail: customdata })));
  } catch (error) {
    // What it showed before would pass for the latest.
    window.Plotly?.purge(plot);
    plot.classList.add("undrawn");
    plot.textContent = `This figure could not be drawn: ${error.message}`;
  }
}

// Gives the milliseconds that it took to draw changed figures again. It never fails.
export function draw() {
  return (queue = queue.then(async () => {
    const stale = [...document.querySelectorAll(".plot")].filter((plot) => plot.drawn !== stateOf(plot));
    const [started, isUpdate] = [performance.now(), stale.every((plot) => plot.data)];
    for (const plot of stale) if (plot.isConnected) await drawOne(plot);
    dispatchEvent(new Event("drawn"));
    return isUpdate ? performance.now() - started : 0;
  }).catch(console.error));
}

addEventListener("click", ({ target }) => {
  const button = target.closest?.("figure button");
  if (!button) return;
  if (!button.closest(".legend")) return act(button.closest("figure").querySelector(".plot"), button.value);
  button.ariaPressed = String(button.ariaPressed === "false");
  draw();
});
addEventListener("keydown", (event) => {
  const figure = event.target.closest?.(".tools")?.closest("figure");
  if (!figure || event.ctrlKey || event.metaKey || event.altKey || !(event.key in MOVES || event.key === "0")) return;
  event.preventDefault();
  act(figure.querySelector(".plot"), event.key);
});
addEventListener("resize", draw);
dark.addEventListener("change", draw);
