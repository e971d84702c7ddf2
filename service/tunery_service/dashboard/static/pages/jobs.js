// All jobs, the newest first.

import { html } from "../vendor/lit-html/lit-html.js";
import { get } from "../api.js";
import { JOB_COLUMNS } from "../tuning.js";
import { empty, heading, pager, table } from "../widgets.js";

const PAGE_SIZE = 25;

export function open(page) {
  const { offset = 0 } = page.query;
  return page.poll(async () => {
    // The service gives no total, so one more than fits tells whether another page follows.
    const fetched = await get("/v1/jobs", { offset, limit: PAGE_SIZE + 1 }, page.signal);
    const jobs = fetched.slice(0, PAGE_SIZE);
    const list = () => html`
      ${table(JOB_COLUMNS, jobs)}
      ${pager(page, { offset: +offset, size: PAGE_SIZE, shown: jobs.length, hasMore: fetched.length > PAGE_SIZE })}
    `;
    const advice = html`Start a <a href="#/jobs/new">new job</a>, or run
      <code>tunery tune FILE</code>.`;
    page.show(
      "Jobs",
      html`
        ${heading("Jobs", "The newest first. A task is one problem on one device.")}
        <section class="card" aria-label="Jobs">
          ${jobs.length ? list() : empty("No jobs here", advice)}
        </section>
      `,
    );
  });
}
