// Pieces of any page. Templates put values in as text, never as markup.

import { html, nothing } from "./vendor/lit-html/lit-html.js";
import { ApiError, queryText } from "./api.js";
import { age, count } from "./units.js";

export const link = (path, fields) => `#${path}${queryText(fields)}`;

export const heading = (title, detail, actions) => html`
  <header class="heading">
    <div>
      <h1>${title}</h1>
      <div class="detail">${detail}</div>
    </div>
    <div class="actions">${actions}</div>
  </header>
`;

export const card = (title, body, { hint, tools } = {}) => html`
  <section class="card" aria-label=${title}>
    <header>
      <div>
        <h2>${title}</h2>
        ${hint ? html`<p class="hint">${hint}</p>` : nothing}
      </div>
      ${tools}
    </header>
    ${body}
  </section>
`;

/** Headline figures, each `{ label, value, detail }`. */
export const tiles = (figures) => html`
  <dl class="tiles">
    ${figures.map(
      ({ label, value, detail }) => html`
        <div>
          <dt>${label}</dt>
          <dd class="figure">${value}</dd>
          <dd class="hint">${detail}</dd>
        </div>
      `,
    )}
  </dl>
`;

/**
 * A column has a `title`, a `cell` function of a row, and perhaps `help`, `order` (as in
 * aria-sort) and `classes`: "number" aligns right, and "wide" is left out on a phone.
 */
export function table(columns, rows) {
  const shown = columns.filter(Boolean);
  const head = ({ title, classes = "", help = nothing, order = nothing }) =>
    html`<th scope="col" class=${classes} title=${help} aria-sort=${order}>${title}</th>`;
  const line = (row) =>
    shown.map(({ cell, classes = "" }) => html`<td class=${classes}>${cell(row)}</td>`);
  return html`
    <div class="scroller">
      <table>
        <thead>
          <tr>
            ${shown.map(head)}
          </tr>
        </thead>
        <tbody>
          ${rows.map(
            (row) =>
              html`<tr>
                ${line(row)}
              </tr>`,
          )}
        </tbody>
      </table>
    </div>
  `;
}

/** Tables that show their first rows until they are asked for all. */
export class LongTables {
  #unfolded = new Set();

  constructor(few, redraw) {
    Object.assign(this, { few, redraw });
  }

  card(title, columns, rows, hint) {
    if (!rows.length) return nothing;
    const showsAll = this.#unfolded.has(title);
    const toggle = () => {
      this.#unfolded[showsAll ? "delete" : "add"](title);
      this.redraw();
    };
    const label = showsAll ? `Show the first ${this.few}` : `Show all ${count(rows.length)}`;
    const tools =
      rows.length > this.few
        ? html`<button type="button" @click=${toggle}>${label}</button>`
        : nothing;
    return card(title, table(columns, showsAll ? rows : rows.slice(0, this.few)), { hint, tools });
  }
}

/** Steps through a list by the page's `offset`. `total` may be unknown. */
export function pager(page, { offset, size, shown, hasMore, total }) {
  const step = (label, to, isPossible) => html`
    <button
      type="button"
      aria-disabled=${!isPossible}
      @click=${() => isPossible && page.change({ offset: to })}
    >
      ${label}
    </button>
  `;
  return html`
    <nav class="pager" aria-label="Pages of the list">
      <span role="status"
        >${count(offset + 1)}–${count(offset + shown)}${total && ` of ${count(total)}`}</span
      >
      ${step("Previous", Math.max(offset - size, 0), offset > 0)}
      ${step("Next", offset + size, hasMore)}
    </nav>
  `;
}

/** A row of buttons, of which one is pressed. */
export const choice = (label, names, chosen, choose) => html`
  <div class="choice" role="group" aria-label=${label}>
    ${names.map(
      (name) => html`
        <button type="button" aria-pressed=${name === chosen} @click=${() => choose(name)}>
          ${name}
        </button>
      `,
    )}
  </div>
`;

export const badge = (text, tone = "") => html`<span class="badge ${tone}">${text}</span>`;

export const bar = (share, tone = "") => html`
  <span class="bar ${tone}" aria-hidden="true"
    ><span .style=${`width: ${100 * Math.min(share || 0, 1)}%`}></span
  ></span>
`;

export function when(seconds) {
  const date = new Date(1000 * seconds);
  return html`<time datetime=${date.toISOString()} title=${date}>${age(seconds)}</time>`;
}

export const code = (text) => html`
  <div class="code">
    <pre class=${text.includes("\n") ? "" : "one-line"}>${text}</pre>
    <button type="button" aria-live="polite" @click=${copy}>Copy</button>
  </div>
`;

async function copy({ currentTarget: button }) {
  const block = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(block.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from pages that come over plain HTTP.
    getSelection().selectAllChildren(block);
    button.textContent = "Press Ctrl+C";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

export const note = (content) => html`<p class="note">${content}</p>`;

export const banner = (content, tone = "") =>
  html`<p class="banner ${tone}" role="status">${content}</p>`;

export const empty = (title, advice) => html`
  <div class="state">
    <strong>${title}</strong>
    <p>${advice}</p>
  </div>
`;

export const loading = () => html`
  <div class="state loading" role="status">
    <strong>Loading…</strong>
    <p>This is taking long. The service may be busy: check its log, or reload the page.</p>
  </div>
`;

const ADVICE = {
  0: html`Check that <code>tunery serve</code> is running, and that you can reach it.`,
  401: "Reload the page, and give a token as the password.",
  403: html`An operator can make a token with <code>tunery token create</code>.`,
  404: html`Check the address, or look among the <a href="#/results">results</a> or the
    <a href="#/jobs">jobs</a>.`,
  409: html`The <a href="#/">overview</a> shows the state of each device.`,
  413: html`Send less at once, or use <code>tunery tune FILE</code>.`,
  422: "Correct that part of the input.",
  429: html`Wait for the queue to shorten, or cancel a <a href="#/jobs">job</a>.`,
};

export function failure(error, { retry, isPage = false } = {}) {
  const isReply = error instanceof ApiError;
  if (!isReply && error.name !== "AbortError") console.error(error);
  const advice = isReply
    ? (ADVICE[error.status] ?? "The service's log has the cause. Try again in a moment.")
    : "Reload the page.";
  const startAfresh = isPage && error.status === 422;
  return html`
    <div class="state failure" role="alert">
      <strong>${error.message}</strong>
      <p>
        ${startAfresh ? html`Correct the address, or <a href=${location.hash.split("?")[0]}>start afresh</a>.` : advice}
      </p>
      ${retry ? html`<button type="button" @click=${retry}>Try again</button>` : nothing}
    </div>
  `;
}

/** A part of a page that arrives later than the rest. `redraw` is called as its state changes. */
export class Later {
  #load;
  #redraw;
  #error;
  #isLoading = false;
  value;

  constructor(load, redraw) {
    this.#load = load;
    this.#redraw = redraw;
  }

  async start() {
    if (this.value || this.#isLoading) return;
    [this.#isLoading, this.#error] = [true, null];
    try {
      this.value = await this.#load();
    } catch (error) {
      this.#error = error;
    }
    this.#isLoading = false;
    this.#redraw();
  }

  view(template) {
    if (this.#error) return failure(this.#error, { retry: () => this.start() });
    if (this.value) return template(this.value);
    return this.#isLoading ? loading() : nothing;
  }
}
