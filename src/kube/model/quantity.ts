const QUANTITY = /^([+-]?)(\d+(?:\.\d*)?|\.\d+)(?:([KMGTPE])i|([numkMGTPE])|[eE]([+-]?\d+))?$/;
const DECIMAL_SUFFIXES = "num kMGTPE";
const LARGEST = 2n ** 63n - 1n;
/** Far more than any real quantity needs, and little enough to keep the arithmetic quick. */
const MAX_LENGTH = 100;

/**
 * A Kubernetes quantity (`1.5Gi`, `100m`, `1e3`) as a whole number, rounded away from zero and capped at 64 bits.
 * Undefined if the text is not a quantity. With `places` 3, it is in thousandths.
 */
export function parseQuantity(text: string, places = 0): bigint | undefined {
  const match = text.length <= MAX_LENGTH ? QUANTITY.exec(text) : null;
  if (!match) return undefined;
  const [, sign, number = "", binary, decimal = " ", exponent] = match;
  const [whole = "", fraction = ""] = number.split(".");

  const twos = binary ? 10 * ("KMGTPE".indexOf(binary) + 1) : 0;
  const tens = (exponent ? Number(exponent) : 3 * (DECIMAL_SUFFIXES.indexOf(decimal) - 3)) - fraction.length + places;
  // Beyond this many digits the result is 1 or the cap either way.
  const scale = 10n ** BigInt(Math.min(Math.abs(tens), 2 * MAX_LENGTH));
  const digits = BigInt(whole + fraction) << BigInt(twos);
  const size = tens >= 0 ? digits * scale : (digits + scale - 1n) / scale;
  return (sign === "-" ? -1n : 1n) * (size > LARGEST ? LARGEST : size);
}

/** As Kubernetes writes a quantity of bytes. */
export function quantityOf(bytes: number): string {
  const power = [5, 4, 3, 2, 1].find((exponent) => bytes > 0 && bytes % 1024 ** exponent === 0);
  return power ? `${bytes / 1024 ** power}${"KMGTP"[power - 1]}i` : String(bytes);
}
