// Opens the page that the URL's fragment names. All of a page's state is in that fragment.

import { html, nothing, render } from "./vendor/lit-html/lit-html.js";
import { address } from "./routes.js";
import { empty, failure, link, loading } from "./widgets.js";

const main = document.querySelector("main");
let visit = new AbortController();
let shownPath = null;

/** What a page's module is handed. Its signal is aborted when the URL changes. */
class Page {
  constructor(path, id, query, signal) {
    Object.assign(this, { id, query, signal });
    this.isNew = path !== shownPath; // false where only the query has changed
  }

  show(title, content) {
    if (this.signal.aborted) return;
    document.title = `${title} · Tunery`;
    render(content, main);
    main.ariaBusy = "false";
  }

  /** Changes part of the query as it is now, which may be ahead of what is shown. */
  remember(changes, { replace = true } = {}) {
    const { path, query } = address();
    this.query = { ...query, ...changes };
    history[replace ? "replaceState" : "pushState"](null, "", link(path, this.query));
  }

  /** The same, and opens the page again. */
  change(changes, { replace = false } = {}) {
    this.remember(changes, { replace });
    openPage();
  }

  /** Calls `refresh` until the page is left, resting while the tab is hidden. */
  async poll(refresh, intervalMs = 3000) {
    await refresh();
    const again = async () => {
      if (this.signal.aborted) return;
      if (!document.hidden) await refresh().catch((error) => this.fail(error));
      setTimeout(again, intervalMs);
    };
    setTimeout(again, intervalMs);
  }

  fail(error) {
    this.show("Error", failure(error, { retry: openPage, isPage: true }));
  }
}

async function openPage() {
  visit.abort();
  visit = new AbortController();
  const { path, route, query } = address();
  const page = new Page(path, route?.path.exec(path)[1], query, visit.signal);

  for (const tab of document.querySelectorAll("#top nav a")) {
    tab.ariaCurrent = tab.dataset.section === route?.section ? "page" : null;
  }
  main.ariaBusy = "true";
  if (page.isNew) {
    render(nothing, main);
    render(loading(), main);
    if (shownPath !== null) main.focus();
    scrollTo(0, 0);
    shownPath = path;
  }
  if (!route) {
    const advice = html`Check the address, or go to the <a href="#/">overview</a>.`;
    return page.show("No such page", empty("There is no such page", advice));
  }
  try {
    await (await import(`./pages/${route.module}.js`)).open(page);
  } catch (error) {
    page.fail(error);
  }
}

addEventListener("hashchange", openPage);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
document.querySelector("#skip").addEventListener("click", () => main.focus());
openPage();
