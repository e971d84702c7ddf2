// A job's workload on one device: its time before and after, by layer, and against the roofs.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { along, chart, color, dots, line, logAxis, scatter } from "../charts.js";
import { RESULT, TASK, layerName, problemParts } from "../tuning.js";
import {
  bandwidth,
  bytes,
  count,
  counted,
  flopRate,
  number,
  percent,
  rate,
  ratio,
  roundTime,
  time,
} from "../units.js";
import { card, choice, empty, tiles } from "../widgets.js";

const PLOTTED_LAYERS = 12;
const LETTER_PIXELS = 7.5;

function label(task) {
  const { descriptor, dir } = problemParts(task.problem);
  const name = layerName(task) || descriptor;
  // The passes of one layer share its name.
  return dir?.startsWith("BWD") ? `${name} ${dir}` : name;
}

const hasArithmetic = (layer) => layer.flops > 0;
const onlyMovesBytes = (layer) => !layer.flops && layer.bytes_moved > 0;

export function workload(tables, job, targets, chosen, choose) {
  if (!targets.length) {
    const advice =
      job.counts.queued + job.counts.running
        ? "Times appear here as tasks end. You can leave this page: the job goes on."
        : html`To get times, start a <a href="#/jobs/new">new job</a>.`;
    return card("Workload", empty("No task has a result", advice));
  }
  const hasTwins = new Set(targets.map((each) => each.device)).size < targets.length;
  const names = targets.map(({ device, driver }) => (hasTwins ? `${device} ${driver}` : device));
  const place = Math.max(names.indexOf(chosen), 0);
  const target = targets[place];

  return html`
    <div class="subheading">
      <h2>Workload on ${names[place]}</h2>
      ${targets.length > 1 ? choice("Device", names, names[place], choose) : nothing}
    </div>
    ${figures(target)}
    <div class="columns tall">${layersChart(target)} ${rooflines(target)}</div>
    ${layersCard(tables, target)}
  `;
}

function figures({ problems, times }) {
  const { untuned_us, tuned_us, floor_us, lost_us } = times;
  return tiles([
    {
      label: "Untuned",
      value: time(untuned_us),
      detail: `${counted(problems, "problem")}, weighted by count`,
    },
    {
      label: "Tuned",
      value: time(tuned_us),
      detail: `${time(Math.max(untuned_us - tuned_us, 0))} saved`,
    },
    { label: "Gain", value: ratio(untuned_us, tuned_us), detail: "over the untuned choices" },
    {
      label: "Of floor",
      value: percent(floor_us / tuned_us),
      detail: `${time(lost_us)} is still above it`,
    },
  ]);
}

function layersChart(target) {
  const which =
    target.problems > PLOTTED_LAYERS ? `The ${PLOTTED_LAYERS} heaviest layers` : "Each layer";
  const plot = chart("Each layer's time, untuned and tuned", layersPlot, target);
  return card("Time by layer", plot, { hint: `${which}, weighted by count.` });
}

/** Batch norms and reorders have no arithmetic worth counting, so their one roof is the memory's. */
function rooflines(target) {
  const roofline = (title, plot, isShown, which) =>
    target.layers.some(isShown)
      ? card(title, chart(title, plot, target), {
          hint: `${which}. A larger dot takes more of the time.`,
        })
      : nothing;
  return [
    roofline("Roofline", arithmeticPlot, hasArithmetic, "Layers with arithmetic"),
    roofline("Memory roofline", memoryPlot, onlyMovesBytes, "Layers that only memory limits"),
  ];
}

function layersCard(tables, { layers, problems, times: total }) {
  const ofTask = (column) => ({ ...column, cell: ({ task }) => column.cell(task) });
  const ofResult = (column) => ({ ...column, cell: ({ task }) => column.cell(task.result) });
  const weighted = (title, field, classes) => ({
    title,
    classes,
    cell: ({ times }) => time(times[field]),
  });
  const columns = [
    layers.some(({ task }) => task.names.length) && ofTask({ ...TASK.layer, classes: "name wide" }),
    ofTask(TASK.problem),
    ofResult(RESULT.winner),
    ofTask({ ...TASK.count, classes: "number wide" }),
    weighted("Untuned", "untuned_us", "number wide"),
    weighted("Tuned", "tuned_us", "number strong"),
    {
      title: "Share",
      help: "Of the tuned workload's time",
      classes: "number wide",
      cell: ({ times }) => percent(times.tuned_us / total.tuned_us),
    },
    ofResult(RESULT.gain),
    ofResult(RESULT.floor_share),
    weighted("Above floor", "lost_us", "number wide"),
  ];
  const which =
    problems > layers.length
      ? `The heaviest ${layers.length} of ${count(problems)}`
      : "The heaviest first";
  return tables.card("Layers", columns, layers, `${which}. Times are weighted by count.`);
}

function layersPlot(target) {
  const layers = target.layers.slice(0, PLOTTED_LAYERS);
  const bars = (name, stack, colorName, value) => ({
    label: name,
    stack,
    data: layers.map(({ times }) => value(times)),
    backgroundColor: color(colorName),
    pointStyle: "rect",
    maxBarThickness: 14,
    barPercentage: 0.92,
    categoryPercentage: 0.72,
  });
  // Chart.js gives labels half of the width at most. Names differ at their ends, so those stay.
  function tick(place) {
    const text = this.getLabelForValue(place);
    const room = Math.floor(this.chart.width / 2 / LETTER_PIXELS);
    return text.length > room ? `…${text.slice(1 - room)}` : text;
  }
  const callbacks = { label: ({ dataset, raw }) => `${dataset.label}: ${time(raw)}` };
  return {
    type: "bar",
    data: {
      labels: layers.map(({ task }) => label(task) + (task.count > 1 ? ` ×${task.count}` : "")),
      datasets: [
        bars("untuned", "before", "faint", (times) => times.untuned_us),
        bars(
          "tuned, up to the floor",
          "after",
          "series-0",
          (times) => times.tuned_us - times.lost_us,
        ),
        bars("tuned, above the floor", "after", "series-1", (times) => times.lost_us),
      ],
    },
    options: {
      indexAxis: "y",
      interaction: { mode: "index", axis: "y", intersect: false },
      scales: {
        x: { stacked: true, ticks: { callback: roundTime, maxTicksLimit: 6, maxRotation: 0 } },
        y: { stacked: true, grid: { display: false }, ticks: { autoSkip: false, callback: tick } },
      },
      plugins: { tooltip: { callbacks } },
    },
  };
}

/** Each layer before and after. `place` gives its x and the amount of work whose rate is its y. */
function layerDots(layers, place, format) {
  const points = (field) =>
    layers.map((layer) => {
      const [x, amount] = place(layer);
      const us = layer.times[field] / layer.task.count;
      return {
        x,
        y: rate(amount, us),
        tip: [label(layer.task), `${format(rate(amount, us))}, ${time(us)} a run`],
      };
    });
  const pointRadius = layers.map(
    ({ times }) => 3 + 5 * Math.sqrt(times.tuned_us / layers[0].times.tuned_us),
  );
  return [
    dots("tuned", points("tuned_us"), "series-0", { pointRadius, pointHoverRadius: 9 }),
    dots("untuned", points("untuned_us"), "faint", {
      pointRadius: 3,
      backgroundColor: color("faint"),
    }),
  ];
}

function arithmeticPlot({ layers: all, bandwidth_gbs }) {
  const layers = all.filter(hasArithmetic);
  const datasets = layerDots(
    layers,
    (layer) => [layer.flops / layer.bytes_moved, layer.flops],
    flopRate,
  );
  const peaks = [
    ...new Map(layers.map((layer) => [flopRate(layer.peak_gflops), layer.peak_gflops])),
  ];
  const ridges = peaks.map(([, peak]) => peak / bandwidth_gbs);
  const x = logAxis(
    [...along(datasets, "x"), ...ridges.flatMap((ridge) => [ridge / 2, ridge * 2])],
    number,
    `FLOP a byte (the slope is ${bandwidth(bandwidth_gbs)})`,
  );
  const roofs = peaks.map(([name, peak], place) => {
    const corners = [x.min, ridges[place], x.max].map((x) => ({
      x,
      y: Math.min(peak, x * bandwidth_gbs),
    }));
    return line(`roof of ${name}`, corners, "text", {
      borderDash: place ? [3 * place, 3] : [],
    });
  });
  return scatter([...datasets, ...roofs], {
    x,
    y: logAxis(along([...datasets, ...roofs], "y"), flopRate),
  });
}

function memoryPlot({ layers: all, bandwidth_gbs }) {
  const layers = all.filter(onlyMovesBytes);
  const datasets = layerDots(layers, (layer) => [layer.bytes_moved, layer.bytes_moved], bandwidth);
  const x = logAxis(along(datasets, "x"), bytes, "Read and written by one run");
  const floors = layers
    .map(({ bytes_moved, task }) => ({
      x: bytes_moved,
      y: rate(bytes_moved, task.result.floor_us),
    }))
    .sort((one, other) => one.x - other.x);
  const roofs = [
    line("floor at each size", floors, "good", { borderDash: [2, 3] }),
    line(
      `a large copy, about ${bandwidth(bandwidth_gbs)}`,
      [x.min, x.max].map((x) => ({ x, y: bandwidth_gbs })),
      "text",
    ),
  ];
  const y = { beginAtZero: true, grace: "5%", ticks: { callback: bandwidth, maxTicksLimit: 8 } };
  return scatter([...datasets, ...roofs], { x, y });
}
