// No message here repeats a key, and neither may the library's.
import { Decrypter, Encrypter } from "age-encryption";
import { readTextFiles } from "../files.ts";

export type KeyFlags = { recipient?: string[]; identityFile?: string; passphraseFile?: string };

async function linesOf(path: string): Promise<string[]> {
  const lines: string[] = [];
  for await (const input of readTextFiles([path], undefined, { exact: true })) {
    if (!("text" in input)) throw new Error(`${input.file}: ${input.message}; ${input.remedy}`);
    lines.push(...input.text.split(/\r\n?|\n/).filter((line) => line.trim() !== ""));
  }
  return lines;
}

async function passphraseIn(path: string): Promise<string> {
  const [passphrase, more] = await linesOf(path);
  if (passphrase === undefined || more !== undefined) throw new Error(`${path}: write the passphrase as its only line`);
  return passphrase;
}

/** A passphrase that is saved anew can differ unseen from the one that encrypted. As it is written comes first. */
function spellingsOf(passphrase: string): Set<string> {
  const trimmed = passphrase.trim();
  return new Set([passphrase, trimmed, trimmed.normalize("NFC"), trimmed.normalize("NFD")]);
}

export async function encrypterOf({ recipient = [], passphraseFile }: KeyFlags): Promise<Encrypter | undefined> {
  if (recipient.length === 0 && passphraseFile === undefined) return undefined;
  const encrypter = new Encrypter();
  if (passphraseFile !== undefined) encrypter.setPassphrase(await passphraseIn(passphraseFile));
  try {
    for (const key of recipient) encrypter.addRecipient(key.trim());
  } catch {
    throw new Error("--recipient takes a public key that starts with age1, as `zea backup keygen` prints it");
  }
  return encrypter;
}

export async function decrypterOf({ identityFile, passphraseFile }: KeyFlags): Promise<Decrypter | undefined> {
  if (identityFile === undefined && passphraseFile === undefined) return undefined;
  const decrypter = new Decrypter();
  if (passphraseFile !== undefined)
    for (const one of spellingsOf(await passphraseIn(passphraseFile))) decrypter.addPassphrase(one);
  if (identityFile === undefined) return decrypter;
  const keys = (await linesOf(identityFile)).map((line) => line.trim()).filter((line) => !line.startsWith("#"));
  const unfit = new Error(`${identityFile}: expected private keys that start with AGE-SECRET-KEY-, one on each line`);
  if (keys.length === 0) throw unfit;
  try {
    for (const key of keys) decrypter.addIdentity(key);
  } catch {
    throw unfit;
  }
  return decrypter;
}
