// Every stored result: filtered, sorted and paged by the service.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { get } from "../api.js";
import { RESULT, exportMenu } from "../tuning.js";
import { counted } from "../units.js";
import { empty, heading, link, pager, table } from "../widgets.js";

const PAGE_SIZE = 50;
const FILTERS = {
  kind: "Kind",
  dir: "Direction",
  dt: "Type",
  device: "Device",
  driver: "Driver",
  implementation: "Implementation",
  match: "State",
};
const SORTS = ["time", "gain", "floor_share", "tuned_at"];

let filterValues = null; // kept while only the query changes

export async function open(page) {
  const { sort = "tuned_at", order = "desc", offset = 0 } = page.query;
  const filters = Object.fromEntries(
    ["search", ...Object.keys(FILTERS)].map((name) => [name, page.query[name] ?? ""]),
  );
  if (page.isNew) filterValues = null;
  const [listing, overview] = await Promise.all([
    get("/v1/results", { ...filters, sort, order, offset, limit: PAGE_SIZE }, page.signal),
    filterValues ? null : get("/v1/overview", {}, page.signal),
  ]);
  filterValues ??= { ...overview.filters, match: ["exact", "stale"] };

  const { total, results } = listing;
  const isNarrowed = Object.values(filters).some(Boolean);
  const list = () => html`
    ${table(columns(page, sort, order), results)}
    ${pager(page, { offset: +offset, size: PAGE_SIZE, shown: results.length, hasMore: +offset + PAGE_SIZE < total, total })}
  `;
  page.show(
    "Results",
    html`
      ${heading("Results", counted(total, "result") + (isNarrowed ? " in this selection" : ""), total ? exportMenu("Export", filters) : nothing)}
      <section class="card" aria-label="Results">
        ${filterBar(page, filters, isNarrowed)}
        ${results.length ? list() : nothingFound(page, total, isNarrowed)}
      </section>
    `,
  );
}

function filterBar(page, filters, isNarrowed) {
  const narrow = ({ target }) =>
    page.change(
      { [target.name]: target.value, offset: 0 },
      { replace: target.name === "search" && Boolean(filters.search) },
    );
  const menu = ([name, label]) => {
    // A value in the URL stays in sight even if no result has it.
    const values = new Set(["", ...filterValues[name], filters[name]]);
    return html`
      <select name=${name} aria-label=${label} class=${filters[name] ? "set" : ""}>
        ${[...values].map((value) => html`<option value=${value} .selected=${value === filters[name]}>${value || label}</option>`)}
      </select>
    `;
  };
  return html`
    <div class="filters" role="search" @input=${narrow}>
      <input
        type="search"
        name="search"
        aria-label="Search"
        aria-keyshortcuts="/"
        maxlength="256"
        placeholder="Search, as in: ic64 ih56 CHR"
        autocapitalize="off"
        spellcheck="false"
        .value=${filters.search}
      />
      ${Object.entries(FILTERS).map(menu)}
      ${isNarrowed ? html`<a href=${link("/results")}>Clear</a>` : nothing}
    </div>
  `;
}

function columns(page, sort, order) {
  return Object.entries(RESULT).map(([name, column]) => {
    if (!SORTS.includes(name)) return column;
    const next = name === sort && order === "desc" ? "asc" : "desc";
    const resort = () => page.change({ sort: name, order: next, offset: 0 });
    return {
      ...column,
      title: html`<button type="button" @click=${resort}>${column.title}</button>`,
      order: name === sort ? `${order}ending` : undefined,
    };
  });
}

function nothingFound(page, total, isNarrowed) {
  if (total) {
    return empty(
      "The list ends before this page",
      html`Go to the <a href=${link("/results", { ...page.query, offset: 0 })}>first page</a>.`,
    );
  }
  if (isNarrowed) {
    return empty(
      "No result matches",
      html`<a href=${link("/results")}>Clear the filters</a>, or tune what you are looking for in a
        <a href="#/jobs/new">new job</a>.`,
    );
  }
  return empty(
    "Nothing is tuned yet",
    html`Start a <a href="#/jobs/new">new job</a>, or load a snapshot with
      <code>tunery import FILE</code>.`,
  );
}
