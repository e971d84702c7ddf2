// Why a result won: its rivals, the course of the search, and what each parameter did.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { along, chart, color, dots, line, logAxis, scatter, seriesName } from "../charts.js";
import { config } from "../tuning.js";
import { count, counted, ratio, roundTime, time, bytes } from "../units.js";
import { LongTables, badge, card, choice, empty, table } from "../widgets.js";

const FEW_TRIALS = 5;
const PLOTTED_RATIO = 3; // to the best. Slower trials would squeeze the close ones into a line.
const GOLDEN_RATIO = 0.618; // its multiples spread evenly, and the same way at each drawing

const byTime = (one, other) => one.time_us - other.time_us;
const valueOf = (trial, parameter) => trial.config[parameter] ?? "none";

export class Search {
  constructor(result, trials, explanations, redraw) {
    Object.assign(this, { result, explanations, redraw });
    this.trials = trials.map((each, place) => ({ ...each, ...each.candidate, number: place + 1 }));
    this.ranked = this.trials.filter((each) => each.time_us).sort(byTime);
    this.timed = Map.groupBy(this.ranked, (each) => each.implementation);
    // The winner's comes first, and so has the first colour.
    this.names = [
      ...new Set([result, ...this.ranked, ...this.trials].map((each) => each.implementation)),
    ];
    this.inspected = result.implementation;
    this.tables = new LongTables(FEW_TRIALS, redraw);
  }

  view() {
    const advice = html`It came from a snapshot without them. Export that with
      <code>--trials</code>, or tune it again.`;
    const course = this.ranked.length
      ? chart("Each trial's time, and the best so far", coursePlot, this)
      : empty("This result has no trials", advice);
    return html`
      <div class="columns">
        ${this.#implementationsCard()}
        ${card("Best so far", course, { hint: "Each dot is a trial, in the order of the search. A triangle is off the scale." })}
      </div>
      ${this.ranked.length ? [this.#parametersCard(), this.#trialsCard()] : nothing}
      ${this.#failuresCard()}
    `;
  }

  colorOf(name) {
    return seriesName(this.names.indexOf(name));
  }

  #named(name) {
    const shade = this.timed.has(name) ? this.colorOf(name) : "border";
    return html`<span class="swatch" .style=${`background: var(--${shade})`}></span>${name}`;
  }

  #implementationsCard() {
    const { result } = this;
    const explained = new Map(this.explanations.value?.map((each) => [each.implementation, each]));
    const rows = [...new Set([...this.names, ...explained.keys()])].map((name) => ({
      ...explained.get(name),
      name,
      best: name === result.implementation ? result : this.timed.get(name)?.[0],
      tried: this.trials.filter((each) => each.implementation === name).length,
    }));
    const outcome = ({ best, tried, refusal, expected_us }) => {
      if (best) return config(best.config);
      if (tried) return "Every trial failed";
      if (refusal) return `Refused: ${refusal}`;
      return `${this.trials.length ? "Not tried" : "No trial is stored"}; the cost model expects ${time(expected_us)}`;
    };
    const columns = [
      {
        title: "Implementation",
        cell: (row) => html`
          <span class=${row.best ? "strong" : ""}>${this.#named(row.name)}</span>
          ${row.best === result ? badge("winner", "good") : nothing}
          <div class="hint ${row.best ? "indented" : "inline"}">${outcome(row)}</div>
        `,
      },
      {
        title: "Tried",
        help: "Trials, of the configs that it offers",
        classes: "number wide hint",
        cell: ({ tried, configs }) =>
          configs ? `${count(tried)} of ${count(configs)}` : tried || nothing,
      },
      { title: "Best", classes: "number strong", cell: ({ best }) => best && time(best.time_us) },
      this.#behind((row) => row.best),
    ];
    const body = html`${table(columns, rows)} ${this.explanations.view(() => nothing)}`;
    return card("Implementations", body, { hint: "Each one's best config, or why it has none." });
  }

  #behind(trialOf) {
    const cell = (row) => trialOf(row) && ratio(trialOf(row).time_us, this.result.time_us);
    return { title: "Ratio", help: "Its time, divided by the winner's", classes: "number", cell };
  }

  #parametersCard() {
    const trials = this.timed.get(this.inspected) ?? [];
    const parameters = [...new Set(trials.flatMap((each) => Object.keys(each.config)))];
    const panels = parameters
      .map((parameter) => ({
        parameter,
        bests: [...Map.groupBy(trials, (each) => valueOf(each, parameter)).values()].map(
          ([best]) => best,
        ),
      }))
      .filter(({ bests }) => bests.length > 1)
      .sort((one, other) => other.bests[1].time_us - one.bests[1].time_us);
    const panel = ({ parameter, bests: [best, next] }) => html`
      <figure>
        <figcaption>
          ${config({ [parameter]: valueOf(best, parameter) })}
          <span class="hint">next best: ${ratio(next.time_us, best.time_us)}</span>
        </figcaption>
        ${chart(`Time against ${parameter}`, parameterPlot, this, this.inspected, parameter)}
      </figure>
    `;
    const inspect = (name) => {
      this.inspected = name;
      this.redraw();
    };
    const body = panels.length
      ? html`<div class="panels">${panels.map(panel)}</div>`
      : empty(
          `Only one config of ${this.inspected} was timed`,
          "Choose another implementation, or tune again with a larger budget.",
        );
    return card("Time against each parameter", body, {
      hint: "The choice that matters most comes first. The line joins each value's fastest trial.",
      tools: choice("Implementation", [...this.timed.keys()], this.inspected, inspect),
    });
  }

  #trialsCard() {
    const mark = (trial) => {
      if (trial.digest === this.result.digest) return badge("winner", "good");
      return trial.confirmed ? badge("timed again") : nothing;
    };
    const columns = [
      { title: "Trial", classes: "number wide hint", cell: (trial) => trial.number },
      {
        title: "Candidate",
        classes: "stretch",
        cell: (trial) =>
          html`${this.#named(trial.implementation)} ${config(trial.config)} ${mark(trial)}`,
      },
      {
        title: "Scratch",
        classes: "number wide hint",
        cell: (trial) => bytes(trial.scratch_bytes),
      },
      { title: "Spread", classes: "number wide hint", cell: (trial) => time(trial.spread_us) },
      { title: "Time", classes: "number strong", cell: (trial) => time(trial.time_us) },
      this.#behind((trial) => trial),
    ];
    const hint = "The leaders are timed again, in turns. Within noise, less scratch wins.";
    return this.tables.card("Fastest trials", columns, this.ranked, hint);
  }

  #failuresCard() {
    const failed = this.trials.filter((each) => each.status !== "ok");
    const columns = [
      { title: "Trial", classes: "number wide hint", cell: (trial) => trial.number },
      { title: "Outcome", cell: (trial) => badge(trial.status.replace("_", " "), "bad") },
      {
        title: "Candidate and cause",
        classes: "rest",
        cell: (trial) =>
          html`${trial.implementation} ${config(trial.config)}
            <pre class="cause">${trial.reason}</pre>`,
      },
    ];
    const hint = `${counted(failed.length, "candidate")} could not win.`;
    return this.tables.card("Failed trials", columns, failed, hint);
  }
}

function point(x, { number, implementation, config, time_us }) {
  const values = Object.entries(config).map((pair) => pair.join("="));
  return { x, y: time_us, tip: [`${time(time_us)}, trial ${number}`, implementation, ...values] };
}

/** Moves the points above `ceiling` down to it, as triangles, and gives an axis for them all. */
function timeAxis(datasets, ceiling) {
  for (const dataset of datasets) {
    dataset.pointStyle ??= ({ raw }) => (raw?.y === ceiling ? "triangle" : "circle");
    for (const each of dataset.data) each.y = Math.min(each.y, ceiling);
  }
  return logAxis(along(datasets, "y"), roundTime);
}

function coursePlot(search) {
  const { result, trials, ranked, timed } = search;
  const end = trials.length + 1;
  const steps = [];
  for (const { number, time_us } of trials) {
    if (time_us && !(time_us >= steps.at(-1)?.y)) steps.push({ x: number, y: time_us });
  }
  const level = (label, y, colorName, borderDash) =>
    y
      ? [
          line(
            label,
            [
              { x: 0, y },
              { x: end, y },
            ],
            colorName,
            { borderDash, borderWidth: 1 },
          ),
        ]
      : [];
  const isFloorNear = PLOTTED_RATIO * result.floor_us >= result.time_us;
  const datasets = [
    ...[...timed].map(([name, own]) =>
      dots(
        name,
        own.map((each) => point(each.number, each)),
        search.colorOf(name),
      ),
    ),
    line("best so far", [...steps, { x: end, y: steps.at(-1).y }], "text", { stepped: true }),
    ...level("untuned", result.default_time_us, "muted", [5, 4]),
    ...level("floor", isFloorNear && result.floor_us, "good", [2, 3]),
  ];
  const ceiling = Math.max(PLOTTED_RATIO * ranked[0].time_us, 1.5 * result.default_time_us);
  return scatter(datasets, {
    x: {
      min: 0,
      max: end,
      grid: { display: false },
      ticks: { precision: 0, includeBounds: false, maxRotation: 0 },
    },
    y: timeAxis(datasets, ceiling),
  });
}

function parameterPlot(search, name, parameter) {
  const trials = search.timed.get(name);
  const groups = [...Map.groupBy(trials, (each) => valueOf(each, parameter))].sort(
    ([one], [other]) => String(one).localeCompare(String(other), "en", { numeric: true }),
  );
  const aside = (trial) => 0.4 * (((trial.number * GOLDEN_RATIO) % 1) - 0.5);
  const bests = groups.map(([, [best]], place) => point(place, best));
  const others = groups.flatMap(([, group], place) =>
    group.slice(1).map((each) => point(place + aside(each), each)),
  );
  const shade = search.colorOf(name);
  const datasets = [
    dots("fastest", bests, shade, {
      showLine: true,
      borderWidth: 1.5,
      borderColor: color(shade),
      backgroundColor: color(shade),
    }),
    dots("others", others, shade, { backgroundColor: color(shade, "55"), pointRadius: 3 }),
  ];
  const x = {
    min: -0.5,
    max: groups.length - 0.5,
    grid: { display: false },
    afterBuildTicks: (axis) => (axis.ticks = groups.map((_, value) => ({ value }))),
    ticks: { callback: (place) => String(groups[place][0]), maxRotation: 0, autoSkipPadding: 6 },
  };
  const y = timeAxis(datasets, PLOTTED_RATIO * trials[0].time_us);
  return scatter(datasets, { x, y }, { hasLegend: false });
}
