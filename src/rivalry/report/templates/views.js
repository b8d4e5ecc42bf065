"use strict";

// The address holds the whole view, as in #questions/12?grade=wrong, so reloading and sharing keep it.
// Each history entry also remembers the reader's place, for the way back.
const INNER_LINKS = "a[href^='#']:not(.vega-actions a)";
const lists = {};
let explorers, loaded;

function address() {
  const [path, query = ""] = location.hash.split("?");
  const [asked, item] = path.slice(1).split("/");
  const view = document.getElementById(`view-${asked}`) || document.querySelector(".view");
  return { path, name: view.id.slice("view-".length), item, query, view };
}

function showDetail(data) {
  const { path, name, item, query, view } = address();
  const panel = view.querySelector(".detail");
  const shown = item ? path : view.querySelector(".list a")?.hash.split("?")[0];
  view.classList.toggle("chosen", Boolean(item));
  panel.replaceChildren(element("p", { className: "back" }, link(withQuery(`#${name}`, query), "← Back to the list")));
  if (!(shown && explorers[name][1](panel, shown, data))) panel.append(muted("There is nothing to show."));
  panel.scrollTop = 0;
  markCurrentLinks();
}

async function route() {
  const data = await loaded;
  const { name, item, query, view } = address();
  const place = history.state?.place;
  const switched = view.hidden;
  document.querySelectorAll(".view").forEach((each) => (each.hidden = each !== view));
  markCurrentLinks();
  const panel = view.querySelector(".detail");
  if (panel) {
    lists[name].show(query, place?.rows);
    showDetail(data);
  }
  if (place) {
    panel?.scrollTo(0, place.panel);
    scrollTo(0, place.page);
    view.querySelectorAll(INNER_LINKS)[place.link]?.focus({ preventScroll: true });
    return;
  }
  if (switched || !listIsShown(view)) scrollTo(0, 0);
  if (item) panel?.querySelector("h2")?.focus({ preventScroll: true });
}

function markCurrentLinks() {
  const view = `#${address().name}`;
  for (const anchor of document.querySelectorAll("nav a, .list a")) {
    anchor.ariaCurrent = anchor.hash === location.hash || anchor.hash === view ? "true" : null;
  }
}

const listIsShown = (view) => Boolean(view.querySelector(".list")?.offsetParent);

function follow(anchor) {
  const { view } = address();
  const place = {
    page: scrollY,
    panel: view.querySelector(".detail")?.scrollTop,
    rows: view.querySelector(".list tbody")?.rows.length,
    link: [...view.querySelectorAll(INNER_LINKS)].indexOf(anchor),
  };
  history.replaceState({ ...history.state, place }, "");
  history.pushState({ from: anchor.closest(".list") ? "list" : "elsewhere" }, "", anchor.hash);
  route();
}

// Escape leaves a detail the way that the reader came. Beside its list, it only moves the keyboard there.
function leaveDetail() {
  const { item, view } = address();
  const from = history.state?.from;
  if (!item) return;
  if (from === "elsewhere" || (from && !listIsShown(view))) history.back();
  else if (listIsShown(view)) (view.querySelector(".list [aria-current]") || view.querySelector(".list a"))?.focus();
  else follow(view.querySelector(".back a"));
}

function startExplorers(data) {
  for (const [name, [list]] of Object.entries(explorers)) {
    const view = document.getElementById(`view-${name}`);
    if (!view) continue;
    lists[name] = explorerList(view, list(view, data), (query, holds) => {
      const { path } = address();
      history.replaceState(null, "", withQuery(holds(path) ? path : `#${name}`, query));
      showDetail(data);
    });
  }
  return data;
}

addEventListener("click", (event) => {
  const anchor = event.target.closest(INNER_LINKS);
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (anchor.closest(".back") && history.state?.from === "list") history.back();
  else follow(anchor);
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.target.closest("form")) leaveDetail();
});

// `views` has, by name, the two functions of each view with a list: one describes the list, and one shows a row.
// Both get what the promise `data` gives.
function startViews(views, data) {
  explorers = views;
  loaded = data.then(startExplorers);
  history.scrollRestoration = "manual";
  addEventListener("popstate", route);
  route();
}
