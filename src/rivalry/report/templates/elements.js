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
const percent = (value) => (missing(value) ? "–" : `${Math.round(100 * value)}%`);
const chips = (items) => element("p", { className: "chips" }, items.map((item) => element("span", {}, item)));

function facts(entries) {
  const parts = entries.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  return element("dl", { className: "facts" }, parts);
}

function plainTable(headings, rows) {
  const line = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, element("thead", {}, line("th", headings)), element("tbody", {}, rows.map((row) => line("td", row))));
}

// A list that filters by its view's form, sorts by its headings, and grows by a page at a time.
// Each column is {title, value, show, numeric, wide}. `keeps(fields)` gives the test for a row.
function explorerList(view, rows, columns, keeps, sortedBy) {
  const PAGE = 50;
  const form = view.querySelector("form");
  const more = view.querySelector(".more");
  const body = element("tbody");
  const classes = (column) => [column.numeric && "number", column.wide && "wide"].filter(Boolean).join(" ");
  let descending = false;
  let kept = [];

  const heads = columns.map((column) => {
    const onclick = () => {
      descending = sortedBy === column ? !descending : Boolean(column.largestFirst);
      sortedBy = column;
      refresh();
    };
    return element("th", { className: classes(column), scope: "col" }, element("button", { type: "button", onclick }, column.title));
  });

  function compare(first, second) {
    const [a, b] = [sortedBy.value(first), sortedBy.value(second)];
    if (missing(a) || missing(b)) return missing(a) - missing(b);
    return (a < b ? -1 : a > b ? 1 : 0) * (descending ? -1 : 1);
  }

  function addPage() {
    const cell = (row) => (column) => element("td", { className: classes(column) }, column.show(column.value(row), row));
    const page = kept.slice(body.rows.length, body.rows.length + PAGE).map((row) => element("tr", {}, columns.map(cell(row))));
    body.append(...page);
    more.hidden = body.rows.length === kept.length;
    markCurrentLinks();
    return page;
  }

  function refresh() {
    kept = rows.filter(keeps(Object.fromEntries(new FormData(form))));
    if (sortedBy) kept.sort(compare);
    heads.forEach((head, n) => (head.ariaSort = columns[n] === sortedBy ? (descending ? "descending" : "ascending") : null));
    view.querySelector(".count").textContent = `${kept.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    body.replaceChildren();
    addPage();
  }

  form.oninput = refresh;
  form.onsubmit = (event) => event.preventDefault();
  more.onclick = () => addPage()[0].querySelector("a").focus();
  view.querySelector(".list").append(element("table", {}, element("thead", {}, element("tr", {}, heads)), body));
  refresh();
}

function addOptions(select, values) {
  select.append(...[...new Set(values)].map((value) => element("option", { value }, String(value))));
}

function markCurrentLinks() {
  const [view] = (location.hash || "#results").split("/");
  for (const anchor of document.querySelectorAll("nav a, .list a")) {
    anchor.ariaCurrent = anchor.hash === location.hash || anchor.hash === view ? "true" : null;
  }
}
