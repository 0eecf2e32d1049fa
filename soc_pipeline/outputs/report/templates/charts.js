// Charts, drawn by plotly.js.
const FONT = { family: '"Segoe UI", "Helvetica Neue", Arial, sans-serif', size: 12, color: "#39413d" };
const CHARACTER_PX = 6.6; // the mean width of a character in that font

// plotly.js reads tags in any text, and users' labels must stay text.
function escaped(value) {
  if (typeof value === "string") {
    return value.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;").replace(/\n/g, "<br>");
  }
  if (Array.isArray(value)) return value.map(escaped);
  if (!value || typeof value !== "object") return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, escaped(each)]));
}

// Lines of at most so many characters, broken between words where there are any.
function wrapped(text, characters) {
  const most = Math.max(8, Math.floor(characters));
  if (text && text.length <= most) return [text];
  return text.match(new RegExp(`\\S.{0,${most - 1}}(?=\\s|$)|\\S{1,${most}}`, "gu")) ?? [];
}

const ruler = new OffscreenCanvas(1, 1).getContext("2d");
ruler.font = `${FONT.size}px ${FONT.family}`;
const textWidth = (text) => ruler.measureText(text).width;

const FOUR_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

function inWords(value, axisTitle) {
  if (typeof value !== "number") return String(value).replace(/\n/g, " ");
  if (axisTitle === "Year") return String(value);
  return FOUR_DIGITS.format(value).replace("-", "−");
}

// A tooltip names the series, and gives each value after its axis's title, which holds the unit.
function tooltips(plot, trace) {
  const line = (title, value) => (title ? `${title}: ` : "") + inWords(value, title);
  const interval = (bars, centre, at) =>
    bars?.array[at] == null
      ? ""
      : ` (${inWords(centre - bars.arrayminus[at])} to ${inWords(centre + bars.array[at])})`;
  return trace.x.map((x, at) =>
    [
      [trace.name, trace.meta].filter(Boolean).join(", "),
      trace.text?.[at],
      line(plot.x_title, x) + interval(trace.error_x, x, at),
      line(plot.y_title, trace.y[at]) + interval(trace.error_y, trace.y[at], at),
    ]
      .filter(Boolean)
      .flatMap((text) => wrapped(String(text), 44))
      .join("\n"),
  );
}

function chartSpecification(plot, width) {
  const view = plot.pickers.reduce((found, name) => found?.[picked(name)], plot.views) ?? {};
  const column = (values) => (typeof values === "string" ? view[values] : values);
  const bars = (own) => own && { ...own, array: column(own.array) ?? [], arrayminus: column(own.arrayminus) };
  const data = plot.traces
    .map((trace) => ({ ...trace, x: column(trace.x), y: column(trace.y), text: column(trace.text), error_y: bars(trace.error_y) }))
    .filter((trace) => trace.x && trace.y)
    .map((trace) => ({ hoverinfo: "text", ...trace, hovertext: tooltips(plot, trace), text: undefined }));
  const axis = (text, room, own) => ({
    title: { text: wrapped(text, room / (1.1 * CHARACTER_PX)).join("\n"), standoff: 8 },
    automargin: true,
    fixedrange: true, // so that a swipe scrolls the page
    gridcolor: "#eceee9",
    zerolinecolor: "#9aa09c",
    exponentformat: "B",
    minexponent: 5,
    separatethousands: text !== "Year",
    ticklabelstandoff: 4,
    ...own,
  });
  const named = data.filter((trace) => trace.showlegend);
  const entryPx = 50 + Math.max(0, ...named.map((trace) => textWidth(trace.name)));
  const legendPx = 19 * Math.ceil(named.length / Math.max(1, Math.floor((width - 70) / entryPx)));
  const hasLabels = plot.layout.yaxis?.type === "category";
  const nothing = { text: "No data here", showarrow: false, xref: "paper", yref: "paper" };
  const layout = {
    ...plot.layout,
    width,
    height: (plot.layout.height ?? 300) + legendPx,
    margin: { l: 10, r: 10, t: 10 + legendPx, b: 10 },
    xaxis: axis(plot.x_title, width - (hasLabels ? 170 : 70), plot.layout.xaxis),
    yaxis: axis(plot.y_title, 270, plot.layout.yaxis),
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal", maxheight: 0.6 },
    showlegend: named.length > 0,
    annotations: data.length ? [] : [nothing],
    hoverlabel: { align: "left" },
    hoverdistance: -1, // the nearest point answers, however far it is
    font: FONT,
    dragmode: false,
  };
  return escaped({ data, layout });
}

const chartPainter = {
  height: (plot, width) => chartSpecification(plot, width).layout.height,
  draw(target, plot, width) {
    const { data, layout } = chartSpecification(plot, width);
    Plotly.newPlot(target, data, layout, { displayModeBar: false, showTips: false });
  },
  async svg(plot, width) {
    const { data, layout } = chartSpecification(plot, width);
    return Plotly.toImage({ data, layout }, { format: "svg", width, height: layout.height, imageDataOnly: true });
  },
};
