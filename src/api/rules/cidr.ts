import { isIP } from "node:net";

export function isCidr(text: string): boolean {
  const [, address = "", bits] = /^([\da-f:.]+)\/(0|[1-9]\d{0,2})$/i.exec(text) ?? [];
  const version = isIP(address);
  return version > 0 && Number(bits) <= (version === 4 ? 32 : 128);
}
