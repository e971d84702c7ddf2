// Chart.js as an element that follows the page's colours, and the axes that the plots share.

import { html } from "./vendor/lit-html/lit-html.js";

const darkScheme = matchMedia("(prefers-color-scheme: dark)");

const SERIES_COLORS = 8;
const MOST_TICKS = 7;
const TICK_STEPS = [
  [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8],
  [1, 1.5, 2, 3, 5, 7],
  [1, 2, 5],
  [1, 3],
  [1],
];

/** `plot(...inputs)` gives a Chart.js configuration. It is drawn again when an input changes. */
export const chart = (label, plot, ...inputs) =>
  html`<tunery-chart role="img" aria-label=${label} .drawing=${[plot, ...inputs]}></tunery-chart>`;

/** One of the style sheet's colours, each of which is six hex digits. */
export const color = (name, alpha = "") =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`) + alpha;

export const seriesName = (place) => `series-${place % SERIES_COLORS}`;

export const along = (datasets, axis) =>
  datasets.flatMap(({ data }) => data.map((each) => each[axis]));

/** A logarithmic axis just wide enough for `values`, with ticks at round numbers. */
export function logAxis(values, format, title) {
  const positive = values.filter((value) => value > 0);
  const [low, high] = [Math.min(...positive), Math.max(...positive)];
  const margin = Math.max(1.15, (high / low) ** 0.05);
  const [min, max] = [low / margin, high * margin];
  return {
    type: "logarithmic",
    min,
    max,
    title: { display: Boolean(title), text: title },
    ticks: { callback: (value) => format(value), maxRotation: 0 },
    afterBuildTicks: (axis) => (axis.ticks = roundValues(min, max).map((value) => ({ value }))),
  };
}

function roundValues(min, max) {
  const decades = [];
  for (let power = Math.floor(Math.log10(min)); 10 ** power <= max; power++)
    decades.push(10 ** power);
  const choices = TICK_STEPS.map((steps) =>
    decades
      .flatMap((decade) => steps.map((step) => step * decade))
      .filter((value) => min <= value && value <= max),
  );
  return choices.find((values) => values.length <= MOST_TICKS) ?? choices.at(-1);
}

/** A point's `tip` is the lines of its tooltip. */
export const dots = (label, data, colorName, style = {}) => ({
  label,
  data,
  backgroundColor: color(colorName, "b0"),
  borderWidth: 0,
  pointRadius: 3.5,
  pointHoverRadius: 6,
  ...style,
});

export const line = (label, data, colorName, style = {}) => ({
  label,
  data,
  showLine: true,
  borderColor: color(colorName),
  borderWidth: 1.5,
  pointRadius: 0,
  pointHoverRadius: 0,
  pointHitRadius: 0,
  pointStyle: "line",
  ...style,
});

export const scatter = (datasets, scales, { hasLegend = true } = {}) => ({
  type: "scatter",
  data: { datasets },
  options: {
    scales,
    plugins: {
      legend: { display: hasLegend },
      tooltip: {
        filter: ({ raw }) => raw.tip,
        displayColors: false,
        callbacks: { label: ({ raw }) => raw.tip },
      },
    },
  },
});

function applyTheme({ defaults }) {
  Object.assign(defaults, {
    animation: false,
    maintainAspectRatio: false,
    color: color("muted"),
    borderColor: color("grid"),
  });
  Object.assign(defaults.font, { family: color("sans"), size: 11 });
  Object.assign(defaults.plugins.legend, { position: "bottom" });
  Object.assign(defaults.plugins.legend.labels, {
    usePointStyle: true,
    boxWidth: 8,
    boxHeight: 8,
    padding: 14,
  });
}

class ChartElement extends HTMLElement {
  #drawing = [];
  #chart;
  #timer;

  set drawing(parts) {
    if (parts.every((part, place) => part === this.#drawing[place])) return;
    this.#drawing = parts;
    this.#schedule();
  }

  connectedCallback() {
    darkScheme.addEventListener("change", this.#schedule);
    this.#schedule();
  }

  disconnectedCallback() {
    darkScheme.removeEventListener("change", this.#schedule);
    this.#chart?.destroy();
  }

  // Each chart is a task of its own after the next frame, so that the text never waits for it.
  #schedule = () => {
    this.ariaBusy = "true";
    cancelAnimationFrame(this.#timer);
    this.#timer = requestAnimationFrame(() => setTimeout(() => this.#draw()));
  };

  async #draw() {
    await import("./vendor/chart.js/chart.umd.min.js");
    const { Chart } = globalThis;
    if (!this.isConnected) return;
    applyTheme(Chart);
    const [plot, ...inputs] = this.#drawing;
    const canvas = this.firstChild ?? this.appendChild(document.createElement("canvas"));
    this.#chart?.destroy();
    this.#chart = new Chart(canvas, plot(...inputs));
    this.ariaBusy = "false";
  }
}

customElements.define("tunery-chart", ChartElement);
