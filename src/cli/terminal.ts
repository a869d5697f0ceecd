/** Shows control characters as escapes, so that text from a file cannot move the cursor, recolour or reorder a line. */
export function printable(text: string): string {
  if (/^[ -~]*$/.test(text)) return text;
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function printableLines(text: string): string {
  return text.split("\n").map(printable).join("\n");
}

/** JSON escapes only the first range of control characters, and terminals obey others as well. */
export function jsonText(value: object, indent = 2): string {
  return `${printableLines(JSON.stringify(value, null, indent))}\n`;
}
