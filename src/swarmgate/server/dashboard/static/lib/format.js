// Figures as people read them. Times are in seconds since the epoch, and are shown in the browser's time zone.

export const NONE = "–";

const LOCALE = "en-US";
const UNITS = [
  { name: "d", seconds: 86400 },
  { name: "h", seconds: 3600 },
  { name: "min", seconds: 60 },
];

export const whole = (number) => Math.round(number).toLocaleString(LOCALE);

export const compact = (number) => number.toLocaleString(LOCALE, { notation: "compact", maximumFractionDigits: 1 });

export const counted = (number, noun, plural = `${noun}s`) => `${whole(number)} ${number === 1 ? noun : plural}`;

export const percent = (share) => (share === null ? NONE : `${whole(share * 100)}%`);

/** Null is an amount that could not be priced. One call often costs less than a cent, which must not read as free. */
export function dollars(amount) {
  if (amount === null) return "unknown";
  const isSmall = amount !== 0 && Math.abs(amount) < 0.01;
  return amount.toLocaleString(LOCALE, {
    style: "currency",
    currency: "USD",
    ...(isSmall && { maximumSignificantDigits: 2 }),
  });
}

/** For the tick of an axis, which must say just where its line is. */
export const exact = (number) => number.toLocaleString(LOCALE, { notation: "compact", maximumSignificantDigits: 4 });

export function exactDollars(amount) {
  const isFraction = amount > 0 && amount < 1;
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: 10 };
  return `$${isFraction ? amount.toLocaleString(LOCALE, digits) : exact(amount)}`;
}

/** Such as "0.4 s", "12 s", "5 min" or "3 d". It stays with a unit until there are two of the next. */
export function duration(seconds) {
  const unit = UNITS.find((each) => seconds >= 2 * each.seconds);
  if (unit) return `${whole(seconds / unit.seconds)} ${unit.name}`;
  return `${seconds < 10 ? seconds.toFixed(1) : whole(seconds)} s`;
}

export const secondsUntil = (at) => Math.max(0, at - Date.now() / 1000);

export const timeZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

export const clockTime = (at) => new Date(at * 1000).toLocaleTimeString("en-GB");

export function dateTime(at) {
  return new Date(at * 1000).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
}
