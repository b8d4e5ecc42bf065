"use strict";

async function drawChart(place, spec, renderer = "svg") {
  const actions = { export: true, source: false, compiled: false, editor: false };
  const legend = { ...spec.config.legend, ...(place.clientWidth < 400 && { columns: 1 }) }; // a row of them would be cut off
  const fitted = { ...spec, config: { ...spec.config, legend }, width: "container", autosize: { type: "fit-x", contains: "padding" } };
  const { view } = await vegaEmbed(place, fitted, { renderer, actions, scaleFactor: 3, downloadFileName: place.id || "chart" });
  // A finger does not hover, and seldom hits a small point or a line.
  place.onclick = (event) => {
    const box = place.querySelector(".marks").getBoundingClientRect();
    const [left, top] = view.origin();
    const item = nearestItem(view, event.clientX - box.left - left - view.padding().left, event.clientY - box.top - top - view.padding().top);
    view.tooltip()(null, event, item, item?.tooltip);
  };
}

function nearestItem(view, x, y) {
  const REACH = 24;
  const within = (value, low, size) => Math.min(Math.max(value, low), low + size);
  const distance = (item) => Math.hypot(x - within(x, item.x, item.width ?? 0), y - within(y, item.y, item.height ?? 0));
  const items = view.scenegraph().root.items[0].items.flatMap((mark) => (mark.marktype === "group" ? mark.items.flatMap((group) => group.items) : mark)).flatMap((mark) => mark.items);
  return items.filter((item) => item.tooltip && distance(item) < REACH).sort((a, b) => distance(a) - distance(b))[0];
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
