// One result: what won, against what, and how to run it.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { SERVER, get } from "../api.js";
import { RESULT, config, exportMenu, resultLink, state, tuneLink } from "../tuning.js";
import {
  bandwidth,
  bytes,
  count,
  counted,
  flopRate,
  flops,
  percent,
  rate,
  ratio,
  time,
} from "../units.js";
import {
  Later,
  banner,
  card,
  choice,
  code,
  heading,
  note,
  table,
  tiles,
  when,
} from "../widgets.js";
import { Search } from "./result-search.js";

export async function open(page) {
  const fetched = (path, fields) => get(path, fields, page.signal);
  const own = `/v1/results/${page.id}`;
  const [result, trials, history, snippets] = await Promise.all([
    fetched(own),
    fetched(`${own}/trials`),
    fetched(`${own}/history`),
    fetched(`/dashboard/results/${page.id}/snippets`, { server: SERVER }),
  ]);
  const subject = { problem: result.problem, device: result.device, driver: result.driver };
  // The service works these two out when asked, so the page doesn't wait for them.
  const explanations = new Later(() => fetched("/v1/explain", subject), draw);
  const planned = new Later(() => fetched("/v1/plan", subject), draw);
  const search = new Search(result, trials, explanations, draw);
  let language = snippets[0].title;

  function draw() {
    const chooseLanguage = (title) => {
      language = title;
      draw();
    };
    page.show(
      result.description,
      html`
        ${top(result)} ${figures(result, trials)} ${search.view()}
        <div class="columns">
          ${problemCard(result)} ${snippetCard(snippets, language, chooseLanguage)}
        </div>
        <div class="columns">${othersCard(result)} ${historyCard(history)}</div>
        ${planCard(result, planned)}
      `,
    );
  }
  explanations.start();
  draw();
}

function top(result) {
  const isStale = result.match === "stale";
  const detail = html`${state(result.match)} ${result.device} · driver ${result.driver} · tuned
  ${when(result.tuned_at)}`;
  const actions = html`<a class="button" href=${tuneLink(result, !isStale)}>Tune again</a>
    ${exportMenu("Export", { id: result.id })}`;
  const warning =
    "The kernel, driver, compiler or timing method has changed since this was measured. Tune it again for a current time.";
  return html`${heading(result.description, detail, actions)}
  ${isStale ? banner(warning, "warn") : nothing}`;
}

function figures(result, trials) {
  const { time_us, spread_us, default_time_us, floor_us } = result;
  const moved = bandwidth(rate(result.bytes_moved, time_us));
  const failed = trials.filter((each) => each.status !== "ok").length;
  return tiles([
    {
      label: "Time",
      value: time(time_us),
      detail: spread_us === null ? nothing : `spread ${time(spread_us)}`,
    },
    {
      label: "Gain",
      value: ratio(default_time_us, time_us),
      detail: default_time_us
        ? `untuned: ${time(default_time_us)}`
        : "the untuned choice has no time",
    },
    {
      label: "Of floor",
      value: percent(floor_us / time_us),
      detail: `estimated floor: ${time(floor_us)}`,
    },
    {
      label: "Throughput",
      value: result.flops ? flopRate(rate(result.flops, time_us)) : moved,
      detail: result.flops
        ? `${flops(result.flops)}, ${moved}`
        : `${bytes(result.bytes_moved)} read and written`,
    },
    { label: "Trials", value: count(trials.length), detail: `${count(failed)} failed` },
  ]);
}

function problemCard(result) {
  const columns = [
    { title: "Tensor", classes: "mono", cell: (tensor) => tensor.name },
    { title: "Role", classes: "wide hint", cell: (tensor) => tensor.role },
    { title: "Type", cell: (tensor) => tensor.dtype },
    { title: "Shape", cell: (tensor) => tensor.shape.join(" × ") },
    { title: "Size", classes: "number", cell: (tensor) => bytes(tensor.nbytes) },
  ];
  return card("Problem", html`${code(result.problem)} ${table(columns, result.tensors)}`);
}

function snippetCard(snippets, language, choose) {
  const titles = snippets.map((each) => each.title);
  const body = code(snippets[titles.indexOf(language)].code);
  return card("Fetch and run it", body, { tools: choice("Language", titles, language, choose) });
}

function othersCard(result) {
  const device = {
    title: "Device",
    cell: (row) =>
      html`<a href=${resultLink(row.id)}>${row.device}</a>
        <div class="hint">${row.driver}</div>`,
  };
  const against = {
    title: "Against this",
    classes: "number",
    cell: (row) => ratio(row.time_us, result.time_us),
  };
  const others = result.others.toSorted((one, other) => one.time_us - other.time_us);
  const advice = html`No other device has a result.
    <a href=${tuneLink({ problem: result.problem })}>Tune it on others</a> to compare.`;
  return card(
    "On other devices and drivers",
    others.length ? table([device, RESULT.winner, RESULT.time, against], others) : note(advice),
  );
}

function historyCard(history) {
  const driver = (row) =>
    row.is_replaced
      ? html`${row.driver} ${state("replaced")}`
      : html`<a href=${resultLink(row.result_id)}>${row.driver || "unknown"}</a>`;
  const change = ({ time_us, before }) => {
    const share = time_us / before?.result.time_us - 1;
    return (share >= 0.005 ? "+" : "") + percent(share);
  };
  const columns = [
    { title: "Driver", cell: driver },
    {
      ...RESULT.winner,
      cell: (row) =>
        html`${row.implementation}
          <div>${config(row.config)}</div>`,
    },
    RESULT.time,
    { title: "Change", help: "In time, since the row below", classes: "number", cell: change },
    RESULT.tuned_at,
  ];
  const rows = history.map((each, place) => ({
    ...each.result,
    ...each,
    before: history[place + 1],
  }));
  return card("History across drivers", table(columns, rows));
}

function planCard(result, planned) {
  return card(
    "Plan",
    html`
      <details class="fold" @toggle=${() => planned.start()}>
        <summary>Show the steps and their source</summary>
        ${planned.view((answer) => planView(result, answer))}
      </details>
    `,
    {
      hint: `What a client runs. It needs ${result.scratch_bytes ? bytes(result.scratch_bytes) + " of" : "no"} scratch memory.`,
    },
  );
}

function planView(result, { digest, plan }) {
  const describe = {
    launch: (step) => [
      plan.kernels[step.kernel].entry_point,
      [
        `${counted(step.groups, "group")} of ${counted(step.threads, "thread")}`,
        step.shared_bytes && `${bytes(step.shared_bytes)} of shared memory`,
        step.cooperative && "cooperative",
        step.cluster > 1 && `in clusters of ${step.cluster}`,
      ]
        .filter(Boolean)
        .join(", "),
    ],
    fill: (step) => [step.buffer, `${bytes(step.nbytes)} of zeros`],
    library: (step) => [`${step.library} ${step.version}`, step.request],
  };
  const columns = [
    { title: "Step", cell: (step) => step.kind },
    { title: "Of", classes: "mono", cell: (step) => describe[step.kind](step)[0] },
    { title: "With", classes: "name", cell: (step) => describe[step.kind](step)[1] },
    { title: "Arguments", classes: "wide mono hint", cell: (step) => step.args?.join(", ") },
  ];
  const source = (kernel) =>
    html`<details class="fold" ?open=${plan.kernels.length === 1}>
      <summary>
        Source of <span class="mono">${kernel.entry_point}</span>
        <span class="hint">${kernel.options.join(" ")}</span>
      </summary>
      ${code(kernel.source)}
    </details>`;
  return html`
    ${digest === result.digest ? nothing : banner("This is the plan as it is rendered today, not the one that was timed.", "warn")}
    ${table(columns, plan.steps)} ${plan.kernels.map(source)}
  `;
}
