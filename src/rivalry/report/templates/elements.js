"use strict";

// Strings only ever become text nodes, so nothing in a question or an answer is read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
}

const userText = (text) => (text === "" ? element("em", { className: "muted" }, "empty") : element("bdi", {}, text));
const link = (href, ...children) => element("a", { href }, ...children);
const muted = (...children) => element("p", { className: "muted" }, ...children);
const heading = (text) => element("h3", {}, text);
const missing = (value) => value === null || value === undefined;
const fixed = (value) => (missing(value) ? "–" : value.toFixed(2).replace("-", "−"));
const percent = (value) => (missing(value) ? "–" : value > 0 && value < 0.005 ? "<1%" : `${Math.round(100 * value)}%`);
const chips = (items) => element("p", { className: "chips" }, items.map((item) => element("span", {}, item)));

// People type no accents, and plain quotes and dashes.
const searchable = (text) =>
  text.replace(/[‘’ʼʻ`´]/g, "'").replace(/[“”]/g, '"').normalize("NFKD").replace(/\p{Pd}/gu, "-").replace(/[\u0300-\u036f]/g, "").toLowerCase();
const matches = (text, search) => searchable(search).split(/\s+/).every((word) => text.includes(word));

function facts(entries) {
  const parts = entries.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  return element("dl", { className: "facts" }, parts);
}

function plainTable(headings, rows) {
  const line = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, element("thead", {}, line("th", headings)), element("tbody", {}, rows.map((row) => line("td", row))));
}

// A copy button takes the element that it names, or else the one after it.
addEventListener("click", ({ target: button }) => {
  if (!button.matches("button.copy")) return;
  const source = document.getElementById(button.dataset.copies) ?? button.nextElementSibling;
  const copy = (event) => {
    event.clipboardData.setData("text/plain", source.textContent);
    event.preventDefault();
  };
  document.addEventListener("copy", copy);
  const copied = document.execCommand("copy"); // unlike navigator.clipboard, it works on a page that is served over plain HTTP
  document.removeEventListener("copy", copy);
  button.dataset.label ??= button.textContent;
  button.textContent = copied ? "Copied" : "Not copied";
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
});
