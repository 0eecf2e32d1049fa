// When each figure is drawn, and how it is saved.
class Figure {
  constructor(node) {
    this.node = node;
    this.target = node.querySelector(".plot");
  }

  // Most of the page's data belong to folded figures, so each is read when it is first needed.
  get plot() {
    return (this.parsed ??= JSON.parse(this.node.querySelector("script").textContent));
  }

  get painter() {
    return this.plot.panels ? mapPainter : chartPainter;
  }
}
const figures = [...document.querySelectorAll("figure")].map((node) => new Figure(node));

const isShown = ({ node }) => !node.closest("[hidden], details:not([open])");

function reserveHeight({ plot, target, painter }, width) {
  target.style.height = `${painter.height(plot, width)}px`;
}

function draw(figure) {
  if (!isShown(figure)) return;
  const { plot, target, painter } = figure;
  const width = figure.node.clientWidth;
  const state = JSON.stringify([width, ...plot.pickers.map(picked)]);
  if (state === figure.drawn) return;
  figure.drawn = state;
  reserveHeight(figure, width);
  painter.draw(target, plot, width);
}

// The figure under its title, which is broken into lines that fit.
async function titledImage({ node, plot, painter }, title) {
  const width = node.classList.contains("wide") ? 1100 : 700;
  const drawing = new DOMParser().parseFromString(await painter.svg(plot, width), "image/svg+xml").documentElement;
  const lines = wrapped(title, (width - 20) / (1.25 * CHARACTER_PX));
  const above = 19 * lines.length + 10;
  const height = above + Number(drawing.getAttribute("height"));
  const paper = element("rect", { width, height, fill: "#fff" });
  const heading = lines.map((line, at) => caption(line, 10, 19 * (at + 1), 14, "start"));
  drawing.setAttribute("y", above);
  const image = element("svg", { width, height, "font-family": FONT.family }, paper, ...heading, drawing);
  return new Blob([new XMLSerializer().serializeToString(image)], { type: "image/svg+xml" });
}

async function asPng(svg) {
  const magnification = 3;
  const image = Object.assign(new Image(), { src: URL.createObjectURL(svg) });
  await image.decode();
  const canvas = new OffscreenCanvas(magnification * image.width, magnification * image.height);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

async function save(figure, format) {
  const title = figure.node.querySelector("h4").textContent.replace(/\s+/g, " ").trim() + remark;
  const svg = await titledImage(figure, title);
  const name = title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "").slice(0, 100);
  const href = URL.createObjectURL(format === "png" ? await asPng(svg) : svg);
  Object.assign(document.createElement("a"), { href, download: `${name}.${format}` }).click();
}

// One figure at a time, the nearest first, so that the page answers while it draws.
let waiting = [];
function drawNext() {
  const distance = ({ node }) => Math.abs(node.getBoundingClientRect().top - innerHeight / 3);
  waiting.sort((a, b) => distance(b) - distance(a));
  const figure = waiting.pop();
  if (waiting.length) setTimeout(drawNext); // first, so that one fault does not stop the rest
  if (figure) draw(figure);
}
function drawAll() {
  if (!waiting.length) setTimeout(drawNext);
  waiting = figures.filter(isShown);
  // Heights are set at once, or the page would jump under the reader. Measuring all first spares layouts.
  const fresh = waiting.filter((figure) => !figure.drawn);
  const widths = fresh.map(({ node }) => node.clientWidth);
  fresh.forEach((figure, at) => reserveHeight(figure, widths[at]));
}

// The brief grows with the policies and trials, so it shrinks to one page for as long as it stays legible.
const PAGE_PX = 1540; // the height inside the margins of Letter, which is shorter than A4, at the print's zoom
const SMALLEST_ZOOM = 0.7;
function fitBriefToPage() {
  const brief = document.getElementById("answer");
  const room = PAGE_PX - document.querySelector("header").offsetHeight;
  brief?.style.setProperty("--fit", Math.max(SMALLEST_ZOOM, Math.min(1, room / brief.offsetHeight)));
}

for (const figure of figures) {
  for (const button of figure.node.querySelectorAll(".save button")) {
    button.addEventListener("click", () => save(figure, button.value));
  }
}
addEventListener("input", ({ target }) => {
  figures.filter((figure) => figure.drawn && figure.plot.pickers.includes(target.name)).forEach(draw);
  drawAll();
});
addEventListener("toggle", drawAll, true);
addEventListener("resize", drawAll);
addEventListener("beforeprint", () => {
  document.body.classList.add("printing");
  figures.forEach(draw);
  fitBriefToPage();
});
addEventListener("afterprint", () => {
  document.body.classList.remove("printing");
  drawAll();
});
drawAll();
