// Takes problems and files, shows how the service reads them, and submits them.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { ApiError, get, send } from "../api.js";
import { TASK } from "../tuning.js";
import { bytes, count, counted } from "../units.js";
import { banner, card, empty, failure, heading, link, loading, table } from "../widgets.js";

// The service's limit on a request. A larger file is refused before the browser tries to read it.
const MOST_BYTES = 32 * 2 ** 20;
const MOST_LISTED = 100;
const TYPING_PAUSE_MS = 300;
const EXAMPLE =
  "bnorm --dt=bf16 --tag=nhwc --flags=CHR mb32ic64ih56\nconv --dt=f16 mb8ic64oc64ih56kh3ph1";
// These change what the input is read as. The other fields change only how it is tuned.
const PREVIEWED = ["problems", "dt", "mb", "top"];

export async function open(page) {
  const devices = await get("/v1/devices", {}, page.signal);
  new JobForm(
    page,
    devices.filter((each) => each.workers.length),
  ).start();
}

class JobForm {
  #files = [];
  #preview = null; // null while there is no input
  #inputError = null;
  #submitError = null;
  #isReading = false;
  #isSubmitting = false;
  #reading = new AbortController();
  #pause;

  constructor(page, devices) {
    Object.assign(this, { page, devices });
  }

  start() {
    this.#draw();
    this.form = document.querySelector("main form");
    this.page.signal.addEventListener("abort", () => clearTimeout(this.#pause));
    this.#readAgain(0);
  }

  #draw() {
    const accept = (event) => event.dataTransfer.types.includes("Files") && event.preventDefault();
    const drop = (event) => {
      accept(event);
      this.#add([...event.dataTransfer.files]);
    };
    const edit = ({ target }) =>
      PREVIEWED.includes(target.name) && this.#readAgain(TYPING_PAUSE_MS);
    this.page.show(
      "New job",
      html`
        ${heading("New job", "What is tuned already is answered from the store.")}
        <form
          class="columns form"
          @input=${edit}
          @dragover=${accept}
          @drop=${drop}
          @submit=${(event) => this.#submit(event)}
        >
          <div class="stack">${this.#inputCard()} ${this.#tuningCard()}</div>
          <div class="stack" aria-live="polite" aria-busy=${this.#isReading}>
            ${this.#previewCards()}
          </div>
        </form>
      `,
    );
  }

  #inputCard() {
    const pick = ({ target }) => {
      this.#add([...target.files]);
      target.value = "";
    };
    const remove = (file) => {
      this.#files = this.#files.filter((each) => each !== file);
      this.#readAgain(0);
    };
    const listed = (file) => html`
      <li>
        <span>${file.name} <span class="hint">${bytes(file.size)}</span></span>
        <button type="button" aria-label="Remove ${file.name}" @click=${() => remove(file)}>
          Remove
        </button>
      </li>
    `;
    return card(
      "Problems",
      html`
        <div class="fields">
          <textarea
            name="problems"
            rows="5"
            aria-label="Paste problems"
            placeholder=${EXAMPLE}
            autocapitalize="off"
            spellcheck="false"
            .value=${this.page.query.problem ?? ""}
          ></textarea>
          <label class="dropzone">
            <input type="file" multiple @change=${pick} />
            <span><b>Choose files</b>, or drop them here</span>
            <span class="hint">benchdnn batch files, oneDNN verbose logs, JSON</span>
          </label>
          <ul class="files">
            ${this.#files.map(listed)}
          </ul>
          <div class="row">
            <label>Type <input name="dt" placeholder="as written" autocapitalize="off" /></label>
            ${numberField("Minibatch", "mb", "as written", 1)}
            ${numberField("Most used only", "top", "all", 1)}
          </div>
        </div>
      `,
      { hint: "Paste one a line, or bring files." },
    );
  }

  #tuningCard() {
    const { device: asked, force } = this.page.query;
    const isOffered = this.devices.some((each) => each.name === asked);
    const box = ({ name, is_default, workers }) => html`
      <label class="check">
        <input
          type="checkbox"
          name="device"
          value=${name}
          ?checked=${asked ? name === asked : is_default}
        />
        <span
          >${name}
          <span class="hint"
            >${counted(workers.filter((each) => each.state !== "offline").length, "worker")}
            online</span
          ></span
        >
      </label>
    `;
    const missing = html`No node has ${asked ?? "a device"}. Join one with
      <code>tunery worker</code>.`;
    return card(
      "Tuning",
      html`
        <div class="fields">
          ${(asked ? isOffered : this.devices.length) ? nothing : banner(missing, "warn")}
          <fieldset>
            <legend>Devices</legend>
            ${this.devices.map(box)}
          </fieldset>
          <div class="row">
            ${numberField("Seconds a problem", "budget_s", "default", 0, "any")}
            ${numberField("Seconds in all", "total_budget_s", "no limit", 0, "any")}
          </div>
          <label>Lookup table to try first <input type="file" name="table" /></label>
          <label class="check">
            <input type="checkbox" name="force" ?checked=${force} /> Search again where a result is
            stored
          </label>
          ${this.#submitError}
          <button type="submit" class="primary" aria-disabled=${this.#isSubmitting}>
            ${this.#isSubmitting ? "Submitting…" : "Submit job"}
          </button>
        </div>
      `,
    );
  }

  #previewCards() {
    if (this.#inputError) return card("Understood", failure(this.#inputError));
    if (!this.#preview) {
      const advice =
        "Paste a problem or add a file. You see how it is read before anything is queued.";
      return card("Understood", this.#isReading ? loading() : empty("Nothing to read yet", advice));
    }
    const { summary, problems, skipped, notices } = this.#preview;
    const cut = (rows) =>
      rows.length > MOST_LISTED ? ` The first ${MOST_LISTED} are listed.` : "";
    const columns = [
      problems.some((each) => each.names.length) && TASK.layer,
      TASK.problem,
      TASK.count,
    ];
    const understood = problems.length
      ? table(columns, problems.slice(0, MOST_LISTED))
      : empty("No problem that Tunery covers", "Add convolutions, batch norms or reorders.");
    const skippedColumns = [
      {
        title: "Input",
        classes: "name",
        cell: (each) =>
          html`${each.reason}
            <div class="mono hint">${each.place}: ${each.text}</div>`,
      },
      TASK.count,
    ];
    return html`
      ${card("Understood", html`${notices.map((text) => banner(text))} ${understood}`, { hint: `${summary}.${cut(problems)}` })}
      ${
        skipped.length
          ? card("Skipped", table(skippedColumns, skipped.slice(0, MOST_LISTED)), {
              hint: `${count(skipped.length)} will not be tuned.${cut(skipped)}`,
            })
          : nothing
      }
    `;
  }

  #add(files) {
    this.#files = [...this.#files, ...files];
    this.#readAgain(0);
  }

  /** The fields of a request that say which problems it has, or null if there is no input. */
  async #input() {
    const { problems, dt, mb, top } = Object.fromEntries(new FormData(this.form));
    if (!problems.trim() && !this.#files.length) return null;
    const texts = await readTexts(this.#files);
    return {
      problems: problems.trim() ? [problems] : [],
      files: this.#files.map(({ name }, place) => ({ name, text: texts[place] })),
      options: { dt: dt.trim() || undefined, mb: mb || undefined },
      top: numberOrNull(top),
    };
  }

  #readAgain(pauseMs) {
    clearTimeout(this.#pause);
    this.#reading.abort();
    const { signal } = (this.#reading = new AbortController());
    [this.#isReading, this.#submitError] = [true, null];
    this.#draw();
    this.#pause = setTimeout(async () => {
      let [preview, error] = [null, null];
      try {
        const input = await this.#input();
        preview = input && (await send("POST", "/v1/preview", input, signal));
      } catch (caught) {
        error = caught;
      }
      if (signal.aborted) return;
      [this.#preview, this.#inputError, this.#isReading] = [preview, error, false];
      this.#draw();
    }, pauseMs);
  }

  async #submit(event) {
    event.preventDefault();
    if (this.#isSubmitting) return;
    [this.#isSubmitting, this.#submitError] = [true, null];
    this.#draw();
    try {
      const job = await send("POST", "/v1/jobs", await this.#request());
      if (!this.page.signal.aborted) location.hash = link(`/jobs/${job.id}`);
    } catch (error) {
      [this.#isSubmitting, this.#submitError] = [false, failure(error)];
      this.#draw();
    }
  }

  async #request() {
    const fields = new FormData(this.form);
    const [input, devices, lookupTable] = [
      await this.#input(),
      fields.getAll("device"),
      fields.get("table"),
    ];
    if (!input) throw new ApiError("The job has no problems: paste one, or add a file", 422);
    // To the service, no device would mean the default ones.
    if (!devices.length) throw new ApiError("Choose at least one device", 409);
    return {
      ...input,
      devices,
      budget_s: numberOrNull(fields.get("budget_s")),
      total_budget_s: numberOrNull(fields.get("total_budget_s")),
      force: fields.has("force"),
      table: lookupTable.name ? (await readTexts([lookupTable]))[0] : null,
    };
  }
}

const numberOrNull = (text) => (text === "" ? null : Number(text));

const numberField = (label, name, placeholder, min, step = 1) => html`
  <label
    >${label} <input type="number" name=${name} placeholder=${placeholder} min=${min} step=${step}
  /></label>
`;

function readTexts(files) {
  if (files.reduce((sum, file) => sum + file.size, 0) > MOST_BYTES) {
    throw new ApiError(`A job's files stop at ${MOST_BYTES / 2 ** 20} MiB`, 413);
  }
  // Unlike File.text(), a FileReader heeds the byte order mark of a log that PowerShell wrote.
  const read = (file) =>
    new Promise((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve(reader.result);
      reader.onerror = () =>
        reject(new ApiError(`${file.name} can't be read: it is a folder, or has changed`, 422));
      reader.readAsText(file);
    });
  return Promise.all(files.map(read));
}
