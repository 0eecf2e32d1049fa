// Maps, drawn as plain SVG: each region is a shape of its own, so the browser knows which is under the pointer.
const NO_VALUE = "#dcdcd8";
const BORDER = "#7d837f";
const MAX_LABELS = 12; // a map of more regions has no room for their codes
const TITLE_PX = 15; // a line of a panel's title

function element(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const caption = (text, x, y, size, anchor = "middle") =>
  element("text", { x, y, "font-size": size, "text-anchor": anchor, fill: FONT.color }, text);

// The atlas counts upwards from the bottom, and SVG downwards from the top.
function outline(place) {
  const flipped = (ring) => ring.map((value, at) => (at % 2 ? atlas.height - value : value));
  return (place.outline ??= place.rings.map((ring) => `M${flipped(ring).join(" ")}Z`).join(""));
}

function shownPanels(plot) {
  return plot.panels.filter((panel) => plot.pickers.every((name) => panel.choice === picked(name)));
}

function mapFrame(plot, width) {
  const panels = shownPanels(plot);
  const rows = Math.ceil(panels.length / Math.max(2, Math.floor(width / 230)));
  const columns = Math.ceil(panels.length / rows);
  const across = width / columns;
  const tallest = Math.min(plot.height_px, 0.95 * width);
  const scale = Math.min((across - 8) / atlas.width, tallest / atlas.height);
  const titles = panels.map((panel) => wrapped(panel.title, across / CHARACTER_PX).slice(0, 3));
  const above = TITLE_PX * Math.max(...titles.map((lines) => lines.length)) + 4;
  const down = above + scale * atlas.height + 4;
  const key = mapKey(plot, width);
  return { panels, titles, columns, across, above, down, scale, key, keyTop: rows * down + 4, height: Math.ceil(rows * down + key.height + 8) };
}

// A colour bar for the classes of a scale, and then a swatch for each class that has a name.
function mapKey(plot, width) {
  const nodes = [];
  let top = 0;
  if (plot.breaks.length) {
    const length = Math.min(width - 44, 420);
    const [left, step] = [(width - length) / 2, length / (plot.breaks.length - 1)];
    const every = Math.ceil((4 + Math.max(...plot.breaks.map(textWidth))) / step);
    plot.breaks.forEach((text, at) => {
      if (at) nodes.push(element("rect", { x: left + (at - 1) * step, y: 0, width: step, height: 9, fill: plot.colours[at - 1] }));
      if (at % every === 0) nodes.push(caption(text, left + at * step, 22, 11));
    });
    nodes.push(caption(plot.unit, width / 2, 37, 12));
    top = 44;
  }
  const first = Math.max(0, plot.breaks.length - 1);
  const lines = [[]];
  const room = (label) => 28 + textWidth(label);
  const used = (line) => line.reduce((sum, { label }) => sum + room(label), 0);
  plot.labels.forEach((whole, at) => {
    const most = Math.floor(width / CHARACTER_PX) - 5;
    const label = whole.length > most ? `${whole.slice(0, most - 1)}…` : whole;
    if (used(lines.at(-1)) + room(label) > width && lines.at(-1).length) lines.push([]);
    lines.at(-1).push({ label, fill: plot.colours[first + at] });
  });
  for (const line of lines.filter((each) => each.length)) {
    let x = (width - used(line)) / 2 + 5;
    for (const { label, fill } of line) {
      nodes.push(element("rect", { x, y: top, width: 11, height: 11, fill, stroke: BORDER, "stroke-width": 0.6 }));
      nodes.push(caption(label, x + 16, top + 10, 12, "start"));
      x += room(label);
    }
    top += 17;
  }
  return { nodes, height: top };
}

function panelShapes(plot, panel, scale) {
  const classes = new Map(Object.entries(panel.classes));
  const group = element("g", { stroke: BORDER, "stroke-width": 0.4 / scale, "fill-rule": "evenodd" });
  const add = (tag, attributes, place, region, [position, words] = [-1, "No result"]) => {
    const shape = element(tag, { ...attributes, fill: plot.colours[position] ?? NO_VALUE, "data-region": region });
    shape.tooltip = [place.name, panel.title, words].filter(Boolean).join("\n");
    group.append(shape);
  };
  for (const [code, place] of Object.entries(atlas.regions)) {
    const value = plot.of === "regions" ? classes.get(code) : [-1, "Point at a dot for its unit"];
    if (place.rings.length) add("path", { d: outline(place) }, place, code, value);
  }
  const radius = Math.max(2, Math.min(4, 6.5 * scale)) / scale;
  for (const [key, place] of Object.entries(atlas[plot.of])) {
    if (place.dot) add("circle", { cx: place.x, cy: atlas.height - place.y, r: radius }, place, place.region, classes.get(key));
  }
  const notes = element("g", { "pointer-events": "none" });
  if (Object.keys(atlas.regions).length <= MAX_LABELS && scale > 0.25) {
    for (const [code, place] of Object.entries(atlas.regions)) {
      const label = caption(code, place.x, atlas.height - place.y - 25, 10 / scale);
      label.setAttribute("style", `paint-order: stroke; stroke: #fff; stroke-linejoin: round; stroke-width: ${4 / scale}px`);
      notes.append(label);
    }
  }
  for (const { name, x, y, size } of atlas.insets) {
    const top = atlas.height - y - size;
    notes.append(element("rect", { x, y: top, width: size, height: size, fill: "none", stroke: BORDER, "stroke-width": 0.4 / scale }));
    if (scale > 0.3) notes.append(caption(name, x + size / 2, top - 6, 8 / scale));
  }
  return [group, notes];
}

function mapImage(plot, width) {
  const { panels, titles, columns, across, above, down, scale, key, keyTop, height } = mapFrame(plot, width);
  const image = element("svg", { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": FONT.family });
  panels.forEach((panel, index) => {
    const [middle, top] = [((index % columns) + 0.5) * across, Math.floor(index / columns) * down];
    const transform = `translate(${middle - (scale * atlas.width) / 2} ${top + above}) scale(${scale})`;
    // Where regions lie far apart, only a frame tells which panel each belongs to.
    const frame = { x: middle - across / 2 + 2, y: top + 1, width: across - 4, height: down - 3, rx: 4 };
    if (panels.length > 1) image.append(element("rect", { ...frame, fill: "none", stroke: NO_VALUE }));
    image.append(...titles[index].map((line, at) => caption(line, middle, top + TITLE_PX * (at + 1), 12)));
    image.append(element("g", { transform }, ...panelShapes(plot, panel, scale)));
  });
  image.append(element("g", { transform: `translate(0 ${keyTop})` }, ...key.nodes));
  return image;
}

const mapPainter = {
  height: (plot, width) => mapFrame(plot, width).height,
  draw: (target, plot, width) => target.replaceChildren(mapImage(plot, width)),
  svg: async (plot, width) => new XMLSerializer().serializeToString(mapImage(plot, width)),
};

const tooltip = document.getElementById("tooltip");
function pointAt({ target, clientX, clientY }) {
  tooltip.hidden = !target.tooltip;
  if (tooltip.hidden) return;
  tooltip.textContent = target.tooltip;
  tooltip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${clientY + 16}px`;
}
addEventListener("pointermove", pointAt);
addEventListener("scroll", () => (tooltip.hidden = true));
addEventListener("click", (event) => {
  pointAt(event); // a finger does not hover
  if (!event.target.tooltip) return;
  pick("region", event.target.dataset.region);
  if (picked("region") === event.target.dataset.region) tooltip.append("\nPicked: see “One region”.");
});

// Once the reader has picked a region, every map outlines it.
const highlight = document.head.appendChild(document.createElement("style"));
function outlinePicked() {
  const selector = `path[data-region="${CSS.escape(picked("region"))}"]`;
  highlight.textContent = `${selector} { stroke: #000; stroke-width: 1.6px; vector-effect: non-scaling-stroke; }`;
}
pickers.get("region")?.addEventListener("input", outlinePicked);
if (address.has("region")) outlinePicked();
