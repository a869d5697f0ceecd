/** A folder of backups. A file appears in it whole or not at all. */
export type Store = {
  /** The path or URL of a file, as the commands take it. */
  locate(name: string): string;
  /** The names of its files, without those in folders below. */
  names(): Promise<string[]>;
  /** Refuses a file that is past the size limit before it has read it all. */
  read(name: string): Promise<Buffer>;
  /** Never replaces a file. */
  write(name: string, content: Buffer): Promise<void>;
  remove(name: string): Promise<void>;
};

export const EXISTS = "it exists already, and a backup is never overwritten; choose another name, or a directory";
