// Draws a figure for the arms that pass the filter. plot.py says what a figure tells of them.
const OVERLAP_PIXELS = 12, MOST_IN_TIP = 8, MOST_LABELS = 12;
const tip = document.querySelector("#tip");

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function linesOf(label) {
  const plain = (line) => line.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");
  return label.split("<br>").map(plain);
}

function keepMarkers(trace, places) {
  for (const part of [trace, trace.error_x ?? {}, trace.error_y ?? {}]) {
    for (const key of ["x", "y", "text", "hovertext", "array", "arrayminus"]) {
      if (Array.isArray(part[key])) part[key] = places.map((place) => part[key][place]);
    }
  }
}

function placesOf(names, passes) {
  return [...names.keys()].filter((place) => passes(names[place]));
}

function keepRows(data, layout, passes) {
  const { rows, row_pixels } = layout.meta, places = placesOf(rows, passes);
  for (const trace of data) trace.y = trace.y.map((y) => y - Math.round(y) + places.indexOf(Math.round(y)));
  layout.yaxis.ticktext = places.map((place) => layout.yaxis.ticktext[place]);
  layout.yaxis.tickvals = [...places.keys()];
  layout.yaxis.range = [places.length - 0.5, -0.5];
  layout.height -= row_pixels * (rows.length - places.length);
}

function keepFrontiers(data) {
  const bands = data.filter((trace) => trace.meta?.frontier), best = new Set();
  for (const band of bands) {
    const { x, y } = band, places = [];
    for (const place of [...x.keys()].sort((a, b) => x[b] - x[a] || y[b] - y[a])) {
      if (!places.length || y[place] > y[places.at(-1)]) places.push(place);
    }
    for (const place of places) best.add(`${x[place]} ${y[place]}`);
    keepMarkers(band, places);
  }
  const labelled = data.filter((trace) => trace.text);
  if (!bands.length || labelled.flatMap((trace) => trace.text).length <= MOST_LABELS) return;
  for (const trace of labelled) {
    trace.text = trace.text.map((text, place) => (best.has(`${trace.x[place]} ${trace.y[place]}`) ? text : ""));
  }
}

function stamp(marks) {
  const counted = (mark) => {
    const count = marks.filter(([, ...own]) => own.includes(mark)).length;
    return count ? (count < marks.length ? `${count} of ${marks.length} ` : "") + mark.toUpperCase() : [];
  };
  return marks.length ? ["simulated", "dry", "INVALID"].flatMap(counted).join(", ") : "No point passes the filter";
}

function filtered(figure, passesBut) {
  const { layout } = figure, passes = passesBut(layout.meta.ignores);
  const data = figure.data.filter((trace) => {
    if (trace.meta?.arms) keepMarkers(trace, placesOf(trace.meta.arms, passes));
    if (trace.hovertext) trace.hoverinfo = "none"; // plotly's own tooltip shows one of the markers at a spot
    return trace.meta?.arms ? trace.x.length : !trace.meta?.arm || passes(trace.meta.arm);
  });
  if (layout.meta.rows) keepRows(data, layout, passes);
  keepFrontiers(data);
  layout.title.subtitle.text = stamp(layout.meta.marks.filter(([arm]) => passes(arm)));
  return { data, layout };
}

function showTip(box, { points: [point], event }) {
  if (!point.data.hovertext) return;
  const pixels = (trace, place) => [point.xaxis.d2p(trace.x[place]), point.yaxis.d2p(trace.y[place])];
  const [x, y] = pixels(point.data, point.pointNumber), labels = new Set([point.data.hovertext[point.pointNumber]]);
  for (const trace of box.data.filter((one) => one.hovertext && one.visible !== "legendonly")) {
    trace.hovertext.forEach((label, place) => {
      const [otherX, otherY] = pixels(trace, place);
      if (Math.hypot(otherX - x, otherY - y) <= OVERLAP_PIXELS) labels.add(label);
    });
  }
  const entries = [...labels].map(linesOf).map(([name, ...rest]) => element("p", element("b", name), rest.join(", ")));
  const more = entries.splice(MOST_IN_TIP).length;
  tip.replaceChildren(...entries, ...(more ? [element("p", `and ${more} more, under Figures`)] : []));
  tip.hidden = false;
  const { left, top } = box.getBoundingClientRect(), inWindow = (at, most) => Math.max(4, Math.min(at, most - 4));
  const atX = event?.clientX ?? left + x, atY = event?.clientY ?? top + y;
  tip.style.left = `${scrollX + inWindow(atX + 14, document.documentElement.clientWidth - tip.offsetWidth)}px`;
  tip.style.top = `${scrollY + (atY + 14 + tip.offsetHeight < innerHeight ? atY + 14 : atY - 14 - tip.offsetHeight)}px`;
}

// What the tooltips say, as a table that a keyboard, a finger or a screen reader can reach.
function figuresTable(data) {
  const series = data.filter((trace) => trace.meta?.series);
  const shown = (value, kind) =>
    value?.toLocaleString("en-US", kind === "share" ? { style: "percent" } : { maximumFractionDigits: 1 }) ?? "-";
  const rows = series.length
    ? [
        ["Seconds", ...series.map((trace) => trace.name)],
        ...series[0].x.map((x, place) => [shown(x), ...series.map((one) => shown(one.y[place], one.meta.series))]),
      ]
    : [...new Set(data.flatMap((trace) => trace.hovertext ?? []))].map(linesOf);
  const row = ([name, ...cells]) => element("tr", element("th", name), ...cells.map((cell) => element("td", cell)));
  return rows.length ? element("table", element("tbody", ...rows.map(row))) : "None.";
}

async function drawChart(box, passesBut) {
  const { data, layout } = filtered(JSON.parse(box.nextElementSibling.textContent), passesBut);
  const figures = box.parentElement.querySelector(".figures");
  figures.ontoggle = () => figures.open && figures.lastElementChild.replaceChildren(figuresTable(data));
  figures.ontoggle();
  box.style.height = `${layout.height}px`;
  await Plotly.newPlot(box, data, layout, {
    responsive: true,
    displaylogo: false,
    // Only these: plotly's own set can send a chart to its cloud.
    modeBarButtons: [["zoom2d", "resetScale2d", "toImage"]],
    displayModeBar: matchMedia("(hover: hover)").matches ? "hover" : false,
    toImageButtonOptions: { filename: layout.title.text.replace(/\W+/g, "-"), scale: 2 },
  });
  for (const name of ["plotly_hover", "plotly_click"]) box.on(name, (found) => showTip(box, found));
  box.on("plotly_unhover", () => (tip.hidden = true));
  // A legend of many lines, as on a phone, would else take its room from the plot.
  const more = (box.querySelector(".legend")?.getBBox().height ?? 0) - 40;
  if (more > 0) {
    box.style.height = `${layout.height + more}px`;
    await Plotly.relayout(box, { height: layout.height + more });
  }
}
