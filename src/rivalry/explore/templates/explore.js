"use strict";

// Controls change `state`, and `refresh` then fetches each part that no longer matches it. It asks for one at a time,
// so a dragged slider never queues work: the next request is for wherever the slider is by then.
const byId = (id) => document.getElementById(id);
const form = byId("ask");
let shown = {}; // for each route, the request whose reply is on the page
let about = null;
let state = null;
let refreshing = false;
let batchesRead = 0; // of the questions in which features are looked for
let picked = false;

function wanted() {
  if (!state.typed) return [];
  const move = moveOf(state);
  const bodies = { contest: state.typed, outcome: move, layers: move, curve: { ...move, strength: 0 } };
  const open = document.querySelector(".feature details[open]");
  if (open) bodies.examples = { typed: state.typed, batches: Math.min(batchesRead + 1, open.closest("[data-batches]").dataset.batches) };
  return Object.entries(bodies).map(([route, body]) => [route, JSON.stringify(body)]);
}

const stale = () => wanted().filter(([route, body]) => shown[route] !== body);

function markStale() {
  const routes = stale().map(([route]) => route);
  byId("scene").dataset.stale = routes.join(" ");
  byId("scene").inert = routes.includes("contest");
  byId("scene").ariaBusy = refreshing && routes.length > 0;
  document.querySelectorAll(".copy").forEach((button) => (button.disabled = routes.includes("outcome")));
  byId("waiting").textContent = refreshing && routes.includes("contest") ? "Weighing the answers and their features…" : "";
}

function showProblem(error) {
  byId("problem").hidden = !error;
  byId("problem").querySelector("span").textContent = error?.message ?? "";
  byId("problem").querySelector("button").hidden = !error?.mayPass;
}

async function refresh() {
  if (refreshing) return markStale();
  refreshing = true;
  showProblem(null);
  for (let next; (next = stale()[0]); ) {
    const [route, body] = next;
    markStale();
    try {
      // The server has escaped all that users and models wrote.
      for (const [id, html] of Object.entries(await askServer(route, body))) byId(id).innerHTML = html;
    } catch (error) {
      if (!wanted().some(([, each]) => each === body)) continue; // the reader has moved on
      showProblem(error);
      break;
    }
    if (route === "contest") shown = {};
    if (route === "examples") batchesRead++;
    shown[route] = body;
    showControls();
  }
  refreshing = false;
  markStale();
}

function showControls() {
  const slider = byId("strength");
  if (!slider) return;
  slider.value = state.strength;
  byId("marker").style.left = `${(100 * (slider.value - slider.min)) / (slider.max - slider.min)}%`;
  document.querySelector("[for=strength]").value = (state.strength > 0 ? "+" : "") + fixed(state.strength);
  byId("axis").value = state.axis || byId("axis").options[0].value;
  for (const row of document.querySelectorAll(".feature")) {
    const factor = state.factors.get(row.dataset.key) ?? 1;
    row.querySelector("input").value = factor;
    row.querySelector("output").value = `×${factor}`;
    row.querySelector("button").ariaPressed = factor === 0;
    row.classList.toggle("moved", factor !== 1);
  }
}

function move(changes) {
  Object.assign(state, changes);
  showControls();
  refresh();
}

function scale(row, factor) {
  if (factor === 1) state.factors.delete(row.dataset.key);
  else state.factors.set(row.dataset.key, factor);
  move({});
}

// Browsers limit how often the address may change, so a drag writes it only at its end.
const remember = () => history.replaceState(null, "", addressOf(state));

function fitPrompt() {
  const { text } = form.elements;
  text.style.height = "";
  text.style.height = `${text.scrollHeight + 2}px`;
}

function route() {
  if (!about) return;
  state = readAddress(about.form);
  for (const [name, value] of Object.entries(state.typed ?? { text: "", form: about.form, first: "", second: "" })) form.elements[name].value = value;
  fitPrompt();
  byId("pick").open = !state.typed;
  byId("scene").hidden = !state.typed;
  move({});
}

async function start() {
  try {
    about = await askServer("about");
  } catch (error) {
    return showProblem(error);
  }
  byId("key").hidden = true;
  document.title = byId("title").textContent = about.title;
  byId("details").textContent = about.details;
  Object.assign(form.elements.form.options[0], { disabled: !about.prompt, title: about.prompt ?? "" });
  startPicker(byId("pick"), about.suggestions);
  route();
}

function explain(typed) {
  const address = addressOf({ typed });
  if (address !== location.hash) history.pushState(null, "", address);
  route();
}

form.onsubmit = (event) => {
  event.preventDefault();
  explain(Object.fromEntries(new FormData(form)));
};
form.oninput = ({ target }) => {
  // The answers that came with a picked question would make no sense for another.
  if (picked && target.name === "text") form.elements.first.value = form.elements.second.value = "";
  picked = false;
  fitPrompt();
};
form.elements.text.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
};
byId("key").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", event.target.elements.key.value.trim());
  start();
};
byId("problem").querySelector("button").onclick = () => (about ? refresh() : start());
byId("pick").onclick = ({ target }) => {
  if (!target.closest("a")) return;
  picked = true;
  byId("pick").open = false;
  byId("pick").querySelector("summary").focus();
};
byId("scene").oninput = ({ target }) => {
  if (target.id === "strength") move({ strength: Number(target.value) });
  else if (target.id === "axis") move({ axis: target.value });
  else scale(target.closest(".feature"), Number(target.value));
};
byId("scene").onchange = remember;
byId("scene").onclick = ({ target }) => {
  const rival = target.closest("button.rival");
  if (rival) return explain({ ...state.typed, first: rival.dataset.first, second: rival.value });
  if (target.id === "reset") move({ factors: new Map(), axis: "", strength: 0 });
  else if (target.matches(".feature button")) scale(target.closest(".feature"), target.ariaPressed === "true" ? 1 : 0);
  else return;
  remember();
};
byId("scene").addEventListener("toggle", refresh, true);
addEventListener("popstate", route);
start();
