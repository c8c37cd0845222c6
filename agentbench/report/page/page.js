// A chart is drawn when it can first be seen: a report has one for every point.
function draw(scope) {
  for (const box of scope.querySelectorAll(".chart:not(.js-plotly-plot)")) {
    if (box.closest("details:not([open])")) continue;
    const { data, layout } = JSON.parse(box.nextElementSibling.textContent);
    Plotly.newPlot(box, data, layout, {
      responsive: true,
      displaylogo: false,
      // Only these: plotly's own set can send a chart to its cloud.
      modeBarButtons: [["zoom2d", "resetScale2d", "toImage"]],
      displayModeBar: matchMedia("(hover: hover)").matches ? "hover" : false,
    }).then(() => {
      // A legend of many lines, as on a phone, would else take its room from the plot.
      const more = (box.querySelector(".legend")?.getBBox().height ?? 0) - 40;
      if (more > 0) Plotly.relayout(box, { height: layout.height + more });
    });
  }
}
document.addEventListener("toggle", (event) => draw(event.target), true);
draw(document);
