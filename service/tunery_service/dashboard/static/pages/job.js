// One job: its progress as it runs, and what went wrong.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { get, send, url } from "../api.js";
import { TASK, countsText, progress, state, taskCount } from "../tuning.js";
import { count, counted, duration, time } from "../units.js";
import { LongTables, banner, card, failure, heading, loading, table, when } from "../widgets.js";
import { workload } from "./job-workload.js";

const REST_FACTOR = 5;
const FEW_ROWS = 20;

const hasEnded = (job) => !["queued", "running"].includes(job.state);

export async function open(page) {
  let job = await get(`/v1/jobs/${page.id}`, { tasks: "running" }, page.signal);
  let breakdown = null;
  let trouble = nothing;
  let countsShown = null;
  let isCatchingUp = false;

  const tables = new LongTables(FEW_ROWS, draw);

  function draw() {
    const detail = html`${state(job.state)} ${counted(taskCount(job), "task")} · submitted
    ${when(job.created_at)}`;
    const actions = hasEnded(job)
      ? nothing
      : html`<button type="button" class="danger" @click=${cancel}>Cancel job</button>`;
    page.show(
      `Job ${job.state}`,
      html`
        ${heading(`Job ${job.id}`, detail, actions)} ${trouble} ${notices(job)}
        ${job.state === "done" ? nothing : progressCard(job)}
        ${breakdown ? outcome(breakdown) : trouble === nothing ? loading() : nothing}
      `,
    );
  }

  function outcome({ failed, targets, faulted, untuned }) {
    const choose = (device) => {
      page.remember({ device });
      draw();
    };
    return [
      failedCard(tables, job, failed),
      workload(tables, job, targets, page.query.device, choose),
      faultsCard(tables, faulted),
      untunedCard(tables, job, untuned),
    ];
  }

  // Events tell only of counts and running tasks. The rest is fetched, one request at a time.
  async function update(latest) {
    if (!hasEnded(job)) job = latest;
    trouble = nothing;
    draw();
    if (isCatchingUp || countsText(job) === countsShown) return;
    isCatchingUp = true;
    const [known, started] = [job, performance.now()];
    try {
      breakdown = await get(`/dashboard/jobs/${page.id}`, {}, page.signal);
      countsShown = countsText(known);
    } catch (error) {
      trouble = failure(error, { retry: () => update(job) });
    }
    draw();
    // A large job is slow to break down, and watching it must not keep the service busy.
    const restMs = hasEnded(job) ? 0 : REST_FACTOR * (performance.now() - started);
    await new Promise((resolve) => setTimeout(resolve, restMs));
    isCatchingUp = false;
    if (job !== known && !page.signal.aborted) await update(job);
  }

  async function cancel() {
    try {
      await update({ ...(await send("DELETE", `/v1/jobs/${job.id}`)), tasks: [] });
    } catch (error) {
      trouble = failure(error);
      draw();
    }
  }

  update(job);
  if (hasEnded(job) || page.signal.aborted) return;
  const events = new EventSource(url(`/v1/jobs/${job.id}/events`));
  page.signal.addEventListener("abort", () => events.close());
  events.addEventListener("message", ({ data }) => {
    const latest = JSON.parse(data);
    if (hasEnded(latest)) events.close();
    update(latest);
  });
  events.addEventListener("error", () => {
    // The browser reconnects by itself, unless it was refused.
    const next = events.readyState === EventSource.CLOSED ? "Reload the page." : "Trying again…";
    trouble = banner(`The connection to the service is lost. The job is not. ${next}`, "warn");
    draw();
  });
}

function notices(job) {
  const isObstacle = (text) => text.startsWith("waiting");
  const others = job.notices.filter((text) => !isObstacle(text));
  const folded = html`
    <details class="banner">
      <summary>${counted(others.length, "notice")} about the input</summary>
      <ul>
        ${others.map((text) => html`<li>${text}</li>`)}
      </ul>
    </details>
  `;
  return html`${job.notices.filter(isObstacle).map((text) => banner(text, "warn"))}
  ${others.length ? folded : nothing}`;
}

function progressCard(job) {
  const columns = [
    { ...TASK.located, title: "Being tuned" },
    {
      title: "Worker",
      classes: "wide",
      cell: (task) =>
        html`${task.device}
          <div class="hint">${task.worker}</div>`,
    },
    { title: "Trials", classes: "number", cell: (task) => count(task.trials) },
    { title: "Best so far", classes: "number strong", cell: (task) => time(task.best_us) },
  ];
  const expected =
    hasEnded(job) || !job.expected_s
      ? ""
      : ` Expected to take about ${duration(job.expected_s)} in all.`;
  const body = html`<div class="padded">${progress(job)}</div>
    ${job.tasks.length ? table(columns, job.tasks) : nothing}`;
  return card("Progress", body, { hint: `${countsText(job)}.${expected}` });
}

function withCauses(causeOf) {
  const cell = (task) =>
    html`${task.device}
      <pre class="cause">${causeOf(task)}</pre>`;
  return [TASK.problem, { title: "Device and cause", classes: "stretch", cell }];
}

function failedCard(tables, { counts }, tasks) {
  const hint = `${cut(tasks, counts.failed)} Submit them again once the cause is gone.`;
  return tables.card(
    "Failed tasks",
    withCauses((task) => task.error),
    tasks,
    hint,
  );
}

function faultsCard(tables, tasks) {
  const hint = "These were wrong, crashed or hung. None can win, and each search went on.";
  return tables.card(
    "Rejected candidates",
    withCauses((task) => task.faults.join("\n")),
    tasks,
    hint,
  );
}

const cut = (tasks, total) =>
  total > tasks.length ? `The first ${tasks.length} of ${count(total)}.` : "";

function untunedCard(tables, { counts }, tasks) {
  const columns = [
    tasks.some((task) => task.names.length) && TASK.layer,
    TASK.located,
    { title: "Device", classes: "wide", cell: (task) => task.device },
    { ...TASK.count, classes: "number wide" },
    { title: "State", cell: (task) => state(task.state) },
  ];
  const hint = cut(tasks, counts.queued + counts.cancelled);
  return tables.card("Not tuned", columns, tasks, hint);
}
