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
    });
  }
}
document.addEventListener("toggle", (event) => draw(event.target), true);
draw(document);
