// Numbers as people read them: three significant digits and a unit that suits their size.

export const ABSENT = "–";

const threeDigits = new Intl.NumberFormat("en", {
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});
const fewDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en");
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });

const AGES = { year: 31_557_600, month: 2_629_800, day: 86_400, hour: 3600, minute: 60 };

function scaled(units, step, digits) {
  return (value) => {
    if (!Number.isFinite(value)) return ABSENT;
    let place = 0;
    for (; value >= step - 0.5 && place < units.length - 1; place++) value /= step;
    return `${value ? digits.format(value) : 0}\u00a0${units[place]}`;
  };
}

function microseconds(digits) {
  const format = scaled(["ns", "µs", "ms", "s"], 1000, digits);
  return (us) => (us === 0 ? "0" : format(1000 * (us ?? NaN)));
}

export const time = microseconds(threeDigits);
export const roundTime = microseconds(fewDigits);
export const duration = scaled(["s", "min", "h"], 60, { format: Math.ceil });
export const bytes = scaled(["B", "kB", "MB", "GB", "TB"], 1000, fewDigits);
export const capacity = scaled(["B", "KiB", "MiB", "GiB", "TiB"], 1024, fewDigits);
export const bandwidth = scaled(["GB/s", "TB/s"], 1000, fewDigits);
export const flops = scaled(["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"], 1000, fewDigits);
export const flopRate = scaled(["GFLOP/s", "TFLOP/s", "PFLOP/s"], 1000, fewDigits);

/** Bytes to GB/s, or operations to GFLOP/s. */
export const rate = (amount, us) => amount / us / 1e3;

export const number = fewDigits.format;
export const count = whole.format;
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const ratio = (over, under) => (over && under ? `${(over / under).toFixed(2)}×` : ABSENT);
export const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : ABSENT);

export function age(seconds) {
  const past = Date.now() / 1000 - seconds;
  const [unit, length] = Object.entries(AGES).find(([, length]) => past >= length) ?? [];
  return unit ? relative.format(-Math.floor(past / length), unit) : "just now";
}
