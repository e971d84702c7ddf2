// Numbers as people read them: three significant digits and a unit that suits their size.

export const ABSENT = "–";

// Intl would do this too, but the first use of it loads locale data, and every page would wait.
export const count = (amount) => String(amount).replace(/(?<!\.\d*)\B(?=(\d{3})+\b)/g, ",");
export const number = (value) => count(Number(value.toPrecision(3)));
const threeDigits = (value) => (value < 100 ? value.toPrecision(3) : number(value));

const AGES = { y: 31_557_600, mo: 2_629_800, d: 86_400, h: 3600, m: 60 };

function scaled(units, step, digits) {
  return (value) => {
    if (!Number.isFinite(value)) return ABSENT;
    let place = 0;
    for (; value >= step - 0.5 && place < units.length - 1; place++) value /= step;
    return `${value ? digits(value) : 0}\u00a0${units[place]}`;
  };
}

function microseconds(digits) {
  const format = scaled(["ns", "µs", "ms", "s"], 1000, digits);
  return (us) => (us === 0 ? "0" : format(1000 * (us ?? NaN)));
}

export const time = microseconds(threeDigits);
export const roundTime = microseconds(number);
export const duration = scaled(["s", "min", "h"], 60, Math.ceil);
export const bytes = scaled(["B", "kB", "MB", "GB", "TB"], 1000, number);
export const capacity = scaled(["B", "KiB", "MiB", "GiB", "TiB"], 1024, number);
export const bandwidth = scaled(["GB/s", "TB/s"], 1000, number);
export const flops = scaled(["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"], 1000, number);
export const flopRate = scaled(["GFLOP/s", "TFLOP/s", "PFLOP/s"], 1000, number);

/** Bytes to GB/s, or operations to GFLOP/s. */
export const rate = (amount, us) => amount / us / 1e3;

export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const ratio = (over, under) => (over && under ? `${(over / under).toFixed(2)}×` : ABSENT);
export const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : ABSENT);

export function age(seconds) {
  const past = Date.now() / 1000 - seconds;
  const [unit, length] = Object.entries(AGES).find(([, length]) => past >= length) ?? [];
  return unit ? `${Math.floor(past / length)}${unit} ago` : "just now";
}
