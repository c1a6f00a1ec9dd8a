/** Numbers as people read them: three digits and a unit. */

export const digits = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 }).format;

const TIME_UNITS: [number, string][] = [
  [1, 's'],
  [1e-3, 'ms'],
  [1e-6, 'µs'],
];

export function seconds(value: number): string {
  const [scale, unit] = TIME_UNITS.find(([size]) => value >= size * 0.9995) ?? [1e-9, 'ns'];
  return `${digits(value / scale)} ${unit}`;
}

export function bytes(value: number): string {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${digits(value / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB'][power]}`;
}

export function clock(value: number): string {
  const whole = Math.floor(value);
  const two = (part: number) => String(part).padStart(2, '0');
  const minutes = Math.floor(whole / 60);
  const head = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${two(minutes % 60)}`;
  return `${head}:${two(whole % 60)}`;
}

export const whole = new Intl.NumberFormat('en-US').format;
export const compact = (value: number) =>
  value < 1000 ? String(value) : `${Math.round(value / 1000)}k`;
export const count = (value: number, noun: string) =>
  `${whole(value)} ${noun}${value === 1 ? '' : 's'}`;
export const percent = (share: number) => `${Math.round(share * 100)}%`;
export const score = (value: number | null) => (value === null ? '–' : value.toFixed(2));
export const words = (identifier: string) => identifier.replaceAll('_', ' ');

/** The least and the greatest, for lists too long to spread into `Math.min`. */
export function extent(values: Iterable<number>): [number, number] {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
}
