// One job: its progress as it runs, and what went wrong.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { get, send, url } from "../api.js";
import { TASK, countsText, progress, state, taskCount } from "../tuning.js";
import { count, counted, duration, time } from "../units.js";
import { banner, card, failure, heading, loading, table, when } from "../widgets.js";
import { workload } from "./job-workload.js";

const REST_FACTOR = 5;

const hasEnded = (job) => !["queued", "running"].includes(job.state);

export async function open(page) {
  let job = await get(`/v1/jobs/${page.id}`, { tasks: "running" }, page.signal);
  let breakdown = null;
  let trouble = nothing;
  let countsShown = null;
  let isCatchingUp = false;

  function draw() {
    const detail = html`${state(job.state)} ${counted(taskCount(job), "task")} · submitted
    ${when(job.created_at)}`;
    const actions = hasEnded(job)
      ? nothing
      : html`<button type="button" class="danger" @click=${cancel}>Cancel job</button>`;
    page.show(
      `Job ${job.state}`,
      html`
        ${heading(`Job ${job.id.slice(0, 8)}`, detail, actions)} ${trouble} ${notices(job)}
        ${job.state === "done" ? nothing : progressCard(job)}
        ${breakdown ? outcome(page, job, breakdown) : trouble === nothing ? loading() : nothing}
      `,
    );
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

const outcome = (page, job, { failed, targets, faulted, untuned }) => [
  failedCard(job, failed),
  workload(page, job, targets),
  faultsCard(faulted),
  untunedCard(job, untuned),
];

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

function causesCard(title, tasks, causeOf, hint) {
  const cell = (task) =>
    html`${task.device}
      <pre class="cause">${causeOf(task)}</pre>`;
  const columns = [TASK.problem, { title: "Device and cause", classes: "stretch", cell }];
  return tasks.length ? card(title, table(columns, tasks), { hint }) : nothing;
}

function failedCard({ counts }, tasks) {
  const hint = `${cut(tasks, counts.failed)} Submit them again once the cause is gone.`;
  return causesCard("Failed tasks", tasks, (task) => task.error, hint);
}

function faultsCard(tasks) {
  const hint = "These were wrong, crashed or hung. None can win, and each search went on.";
  return causesCard("Rejected candidates", tasks, (task) => task.faults.join("\n"), hint);
}

const cut = (tasks, total) =>
  total > tasks.length ? `The first ${tasks.length} of ${count(total)}.` : "";

function untunedCard({ counts }, tasks) {
  const columns = [
    tasks.some((task) => task.names.length) && TASK.layer,
    TASK.located,
    { title: "Device", classes: "wide", cell: (task) => task.device },
    { ...TASK.count, classes: "number wide" },
    { title: "State", cell: (task) => state(task.state) },
  ];
  const hint = cut(tasks, counts.queued + counts.cancelled);
  return tasks.length ? card("Not tuned", table(columns, tasks), { hint }) : nothing;
}
