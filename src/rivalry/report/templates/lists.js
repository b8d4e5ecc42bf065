"use strict";

const withQuery = (path, query) => (query ? `${path}?${query}` : path);

// A list that filters by its view's form, sorts by its headings, and grows by a page at a time.
// Each column is {title, value, show, numeric}. `keeps(fields)` gives the test for a row.
// A sort is a column's title, with a minus before it for descending. `changed` hears of each new query.
function explorerList(view, { rows, columns, keeps, addressOf, sort: usualSort = "" }, changed) {
  const PAGE = 50;
  const form = view.querySelector("form");
  const more = view.querySelector(".more");
  const body = element("tbody");
  const className = (column) => (column.numeric ? "number" : "");
  let sort = usualSort;
  let query = null;
  let kept = [];

  const heads = columns.map((column) => {
    const onclick = () => {
      const [first, second] = column.largestFirst ? [`-${column.title}`, column.title] : [column.title, `-${column.title}`];
      sort = sort === first ? second : first;
      change();
    };
    return element("th", { className: className(column), scope: "col" }, element("button", { type: "button", onclick }, column.title));
  });

  function addRows(count) {
    const cell = (row) => (column) => element("td", { className: className(column) }, column.show(column.value(row), row));
    const added = kept.slice(body.rows.length, body.rows.length + count).map((row) => element("tr", {}, columns.map(cell(row))));
    for (const anchor of added.map((row) => row.querySelector("a"))) anchor.href = withQuery(anchor.hash, query);
    body.append(...added);
    more.hidden = body.rows.length === kept.length;
    markCurrentLinks();
    return added;
  }

  function refresh() {
    const fields = [...new FormData(form)];
    const descending = sort.startsWith("-");
    const sortedBy = columns.find(({ title }) => title === sort.replace(/^-/, ""));
    const compare = (first, second) => {
      const [a, b] = [sortedBy.value(first), sortedBy.value(second)];
      if (missing(a) || missing(b)) return missing(a) - missing(b);
      return (a < b ? -1 : a > b ? 1 : 0) * (descending ? -1 : 1);
    };
    query = String(new URLSearchParams([...fields, ["sort", sort === usualSort ? "" : sort]].filter(([, value]) => value)));
    kept = rows.filter(keeps(Object.fromEntries(fields)));
    if (sortedBy) kept.sort(compare);
    heads.forEach((head, n) => (head.ariaSort = columns[n] === sortedBy ? (descending ? "descending" : "ascending") : null));
    view.querySelector(".count").textContent = `${kept.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    body.replaceChildren();
    addRows(PAGE);
  }

  function change() {
    refresh();
    changed(query, (path) => kept.some((row) => addressOf(row) === path));
  }

  function show(wanted, length = PAGE) {
    if (wanted !== query) {
      const values = new URLSearchParams(wanted);
      for (const field of form.elements) {
        if (field.type === "checkbox") field.checked = values.has(field.name);
        else field.value = values.get(field.name) ?? "";
      }
      sort = values.get("sort") ?? usualSort;
      refresh();
    }
    addRows(Math.max(length - body.rows.length, 0));
  }

  form.oninput = change;
  form.onsubmit = (event) => event.preventDefault();
  more.onclick = () => addRows(PAGE)[0].querySelector("a").focus();
  view.querySelector(".list").append(element("table", {}, element("thead", {}, element("tr", {}, heads)), body));
  return { show };
}

function addOptions(select, values) {
  select.append(...[...new Set(values)].filter((value) => value !== "").map((value) => element("option", { value }, String(value))));
}
