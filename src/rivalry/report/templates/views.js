"use strict";

function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

async function loadStudy() {
  const [tables, buffer] = await Promise.all([unpack("packed-tables").json(), unpack("packed-activations").arrayBuffer()]);
  const records = ({ columns, data }) => data.map((row) => Object.fromEntries(columns.map((name, n) => [name, row[n]])));
  const study = Object.fromEntries(Object.entries(tables).map(([name, table]) => [name, records(table)]));
  const count = study.questions.length;
  study.questions.forEach((question, row) => (question.row = row));
  const features = new Map();
  study.features.forEach((feature, n) => {
    const levels = new Uint8Array(buffer, n * count, count);
    feature.at = (row) => (levels[row] * feature.peak) / feature.levels;
    features.set(`${feature.layer}-${feature.feature}`, feature);
  });
  for (const pair of study.pairs) {
    pair.a = features.get(`${pair.layer}-${pair.feature_a}`);
    pair.b = features.get(`${pair.layer}-${pair.feature_b}`);
  }
  listPairs(document.getElementById("view-pairs"), study);
  listQuestions(document.getElementById("view-questions"), study);
  return study;
}

// The address says what is shown, as in #pairs/12-40-77, so links and the back button work.
async function route() {
  const [name, item] = location.hash.slice(1).split("/");
  const view = document.getElementById(`view-${name}`) || document.getElementById("view-results");
  document.querySelectorAll(".view").forEach((each) => (each.hidden = each !== view));
  markCurrentLinks();
  const panel = view.querySelector(".detail");
  if (!panel) return;
  const study = await studyLoaded;
  const shown = item ? location.hash : view.querySelector(".list a")?.hash;
  view.classList.toggle("chosen", Boolean(item));
  panel.replaceChildren(element("p", { className: "back" }, link(`#${name}`, "← Back to the list")));
  const found = shown && (name === "pairs" ? showPair : showQuestion)(panel, shown, study);
  if (!found) panel.append(muted("There is nothing to show."));
  else if (item) panel.querySelector("h2").focus();
  panel.scrollTop = 0;
  // Escape returns the keyboard to the row that opened the panel.
  panel.onkeydown = (event) => event.key === "Escape" && (view.querySelector(".list [aria-current]") || view.querySelector(".list a"))?.focus();
}

const studyLoaded = loadStudy();
addEventListener("hashchange", route);
route();
