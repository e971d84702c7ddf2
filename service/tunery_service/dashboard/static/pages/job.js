// One job: its progress as it runs, and what went wrong.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { get, send, url } from "../api.js";
import { TASK, countsText, progress, state, taskCount } from "../tuning.js";
import { count, counted, duration, time } from "../units.js";
import { banner, card, failure, heading, table, when } from "../widgets.js";
import { workload } from "./job-workload.js";

const hasEnded = (job) => !["queued", "running"].includes(job.state);

export async function open(page) {
  const load = () => get(`/dashboard/jobs/${page.id}`, {}, page.signal);
  let breakdown = await load();
  let { job } = breakdown;
  let trouble = nothing;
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
        ${job.state === "done" ? nothing : progressCard(job)} ${troubledCard(breakdown.troubled)}
        ${workload(page, job, breakdown.targets)} ${untunedCard(job, breakdown.untuned)}
      `,
    );
  }

  // Events tell only of counts and running tasks. The rest is fetched, one request at a time.
  async function update(latest) {
    if (!hasEnded(job)) job = latest;
    trouble = nothing;
    draw();
    if (isCatchingUp || countsText(job) === countsText(breakdown.job)) return;
    isCatchingUp = true;
    const known = job;
    try {
      breakdown = await load();
    } catch (error) {
      return page.fail(error);
    } finally {
      isCatchingUp = false;
    }
    return job === known ? draw() : update(job);
  }

  async function cancel() {
    try {
      await update({ ...(await send("DELETE", `/v1/jobs/${job.id}`)), tasks: [] });
    } catch (error) {
      trouble = failure(error);
      draw();
    }
  }

  draw();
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
    { ...TASK.problem, title: "Being tuned" },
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

function troubledCard(tasks) {
  const causes = (task) => html`
    ${state(task.state)} <span class="hint">on ${task.device}</span>
    <pre class="cause">${[task.error, ...task.faults].filter(Boolean).join("\n")}</pre>
  `;
  const hint =
    "A faulty candidate never wins, and its search goes on. Submit a failed task again once its cause is gone.";
  return tasks.length
    ? card(
        "Failures",
        table([TASK.problem, { title: "Cause", classes: "stretch", cell: causes }], tasks),
        { hint },
      )
    : nothing;
}

function untunedCard({ counts }, tasks) {
  const columns = [
    tasks.some((task) => task.names.length) && TASK.layer,
    TASK.problem,
    { title: "Device", classes: "wide", cell: (task) => task.device },
    { ...TASK.count, classes: "number wide" },
    { title: "State", cell: (task) => state(task.state) },
  ];
  const total = counts.queued + counts.cancelled;
  const hint = total > tasks.length && `The first ${tasks.length} of ${count(total)}.`;
  return tasks.length ? card("Not tuned yet", table(columns, tasks), { hint }) : nothing;
}
