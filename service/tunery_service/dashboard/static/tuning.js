// How problems, results and jobs look, on whichever page they stand.

import { html, nothing } from "./vendor/lit-html/lit-html.js";
import { url } from "./api.js";
import { count, percent, ratio, time } from "./units.js";
import { badge, bar, link, when } from "./widgets.js";

// In a list, the values of each group stand together and need no name.
const OPTION_GROUPS = [["dir"], ["dt", "sdt", "ddt"], ["tag", "stag", "wtag", "dtag"]];
// Their values are long, and much alike from layer to layer.
const NAMED_ONLY = ["attr-scales", "attr-zero-points"];
const FAR_FROM_FLOOR = 0.5;
const TONES = {
  good: ["done", "idle", "exact"],
  live: ["running", "busy"],
  warn: ["stale", "draining", "drained"],
  bad: ["failed", "unhealthy"],
};
const EXPORTS = [
  ["Snapshot", "for tunery import and tunery.Client", { format: "snapshot" }],
  ["Snapshot with trials", "to browse the searches elsewhere", { format: "snapshot", trials: 1 }],
  ["Lookup table", "for tunery tune --table", { format: "table" }],
  ["CSV", "for spreadsheets", { format: "csv" }],
  ["T4 JSON", "every trial, in Kernel Tuner's format", { format: "t4" }],
];

/** A canonical text, with its options in few words. */
export function problemParts(text) {
  const [kind, ...words] = text.split(" ");
  const descriptor = words.pop() ?? "";
  const given = new Map(words.map((word) => word.replace(/^--/, "").split(/=(.*)/)));
  const grouped = OPTION_GROUPS.map((names) => {
    const values = names.map((name) => given.get(name)).filter(Boolean);
    return new Set(values).size === 1 ? values[0] : values.join(values.length === 2 ? "→" : ":");
  });
  const others = [...given]
    .filter(([name]) => !OPTION_GROUPS.flat().includes(name))
    .map(
      ([name, value]) =>
        name.replace(/^attr-/, "") + (NAMED_ONLY.includes(name) ? "" : `=${value}`),
    );
  return {
    kind,
    descriptor,
    dir: given.get("dir"),
    options: [...grouped, ...others].filter(Boolean),
  };
}

/** Sizes first, since they tell one layer from the next, and the options under them. */
export function problem(text, href) {
  const { kind, descriptor, options } = problemParts(text);
  // Each piece is a name and its number, as in "mb32", "x56" or "eps1e-5".
  const sizes = [...descriptor.matchAll(/(\D*)(\d[\d.]*(?:e[-+]\d+)?|$)/g)]
    .filter(([piece]) => piece)
    .map(
      ([, name, value]) =>
        html`<span class=${name === "x" ? "joined" : ""}>${name}<b>${value}</b></span>`,
    );
  const title = html`<span class="kind">${kind}</span> <span class="sizes">${sizes}</span>`;
  const option = (words) => html`<span>${words}</span> `;
  return html`
    <div class="problem" title=${text}>
      ${href ? html`<a href=${href}>${title}</a>` : html`<div>${title}</div>`}
      <div class="options">${options.map(option)}</div>
    </div>
  `;
}

export const config = (values) => html`
  <span class="config"
    >${Object.entries(values).map(([name, value]) => html`<span>${name}=<b>${value}</b></span> `)}</span
  >
`;

export const state = (name, text = name) =>
  badge(
    text,
    Object.keys(TONES).find((tone) => TONES[tone].includes(name)),
  );

export const layerName = ({ names }) =>
  names.length > 1 ? `${names[0]} +${names.length - 1}` : (names[0] ?? "");

export const resultLink = (id) => link(`/results/${id}`);

export const tuneLink = ({ problem, device }, force) =>
  link("/jobs/new", { problem, device, force });

export function floorShare({ floor_us, time_us }) {
  const share = floor_us / time_us;
  return html`<span class="share"
    >${bar(share, share < FAR_FROM_FLOOR ? "warn" : "")}<span>${percent(share)}</span></span
  >`;
}

const staleMark = (row) => (row.match === "stale" ? state("stale") : nothing);

/** A result's problem, over its device. `deviceClass` says on which screens that is shown. */
export const problemOnDevice = (deviceClass = "") => ({
  title: "Problem",
  cell: (row) =>
    html`${problem(row.problem, resultLink(row.id))}
      <div class="hint ${deviceClass}">${row.device} ${staleMark(row)}</div>`,
});

/** Columns for tables of stored results. */
export const RESULT = {
  problem: problemOnDevice("narrow"),
  device: {
    title: "Device",
    classes: "wide whole",
    cell: (row) =>
      html`${row.device} ${staleMark(row)}
        <div class="hint">${row.driver}</div>`,
  },
  winner: { title: "Winner", classes: "wide", cell: (row) => row.implementation },
  time: { title: "Time", classes: "number strong", cell: (row) => time(row.time_us) },
  gain: {
    title: "Gain",
    help: "The time of the untuned choice, divided by the winner's",
    classes: "number",
    cell: (row) => ratio(row.default_time_us, row.time_us),
  },
  floor_share: {
    title: "Of floor",
    help: "An estimate of the best possible time, divided by the winner's",
    classes: "number",
    cell: floorShare,
  },
  tuned_at: { title: "Tuned", classes: "number wide hint", cell: (row) => when(row.tuned_at) },
};

/** Columns for tables of a job's tasks, or of the problems in a preview. */
export const TASK = {
  layer: {
    title: "Layer",
    classes: "name",
    cell: (task) => html`<span title=${task.names.join(", ")}>${layerName(task)}</span>`,
  },
  problem: {
    title: "Problem",
    cell: (task) => problem(task.problem, task.result_id && resultLink(task.result_id)),
  },
  located: {
    title: "Problem",
    cell: (task) =>
      html`${problem(task.problem)}
        <div class="hint narrow">${task.device}</div>`,
  },
  count: { title: "Count", classes: "number", cell: (task) => count(task.count) },
};

export const taskCount = (job) => Object.values(job.counts).reduce((sum, each) => sum + each, 0);

export const countsText = (job) =>
  Object.entries(job.counts)
    .filter(([, amount]) => amount)
    .map(([name, amount]) => `${count(amount)} ${name}`)
    .join(", ");

export function progress(job) {
  const part = (name) =>
    html`<span
      class=${name}
      .style=${`width: ${(100 * job.counts[name]) / taskCount(job)}%`}
    ></span>`;
  return html`
    <div
      class="progress"
      role="progressbar"
      aria-label="Tasks"
      aria-valuemax=${taskCount(job)}
      aria-valuenow=${job.counts.done + job.counts.failed}
      aria-valuetext=${countsText(job)}
    >
      ${["done", "failed", "running"].map(part)}
    </div>
  `;
}

export const JOB_COLUMNS = [
  {
    title: "Job",
    cell: (job) => html`<a class="mono" href=${link(`/jobs/${job.id}`)}>${job.id}</a>`,
  },
  { title: "State", cell: (job) => state(job.state) },
  {
    title: "Tasks",
    classes: "stretch",
    cell: (job) =>
      html`${progress(job)}
        <div class="hint">${countsText(job)}</div>`,
  },
  { title: "Submitted", classes: "number hint", cell: (job) => when(job.created_at) },
];

/** `filters` are those of /v1/export. */
export const exportMenu = (label, filters) => html`
  <button type="button" class="opener" popovertarget="exports">${label}</button>
  <div id="exports" class="menu" popover @click=${(event) => event.currentTarget.hidePopover()}>
    ${EXPORTS.map(
      ([title, purpose, fields]) => html`
        <a href=${url("/v1/export", { ...filters, ...fields })} download
          >${title} <span class="hint">${purpose}</span></a
        >
      `,
    )}
  </div>
`;
