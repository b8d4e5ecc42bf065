"use strict";

async function drawChart(place, spec, renderer = "svg") {
  const actions = { export: true, source: false, compiled: false, editor: false };
  const fitted = { ...spec, width: "container", autosize: { type: "fit-x", contains: "padding" } };
  const { view } = await vegaEmbed(place, fitted, { renderer, actions, scaleFactor: 3, downloadFileName: place.id || "chart" });
  // A finger does not hover.
  view.addEventListener("click", (event, item) => view.tooltip()(null, event, item, item?.tooltip));
}

// A chart takes its width from the page, so it is drawn once it has one, and again when that changes.
const chartWidths = new Map();
const chartWatcher = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const width = Math.round(contentRect.width);
    if (width && chartWidths.get(target) !== width) {
      chartWidths.set(target, width);
      setTimeout(() => drawChart(target, JSON.parse(target.nextElementSibling.textContent)));
    }
  }
});
document.querySelectorAll("figure > .chart").forEach((place) => chartWatcher.observe(place));
