// Where bookmarks are kept.
import { readFile, realpath } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { ignoring, locked, writeAtomically } from "./files.ts";
import { ToolError } from "./replies.ts";

// Loose, so that fields which another program added to the file survive a save.
const Bookmark = z.looseObject({ url: z.string(), title: z.string(), tags: z.array(z.string()).default([]) });
export type Bookmark = z.infer<typeof Bookmark>;

export interface Store {
  read(): Promise<Bookmark[]>;
  /** Gives the list to one caller at a time. Changes are kept unless `change` throws. */
  edit<T>(change: (bookmarks: Bookmark[]) => T | Promise<T>): Promise<T>;
}

/** A JSON list in one file, which several servers may share. */
export class FileStore implements Store {
  readonly #file: string;
  // This store's edits wait their turn here, rather than all polling for the lock.
  #queue: Promise<unknown> = Promise.resolve();

  constructor(file: string) {
    this.#file = file;
  }

  async read(): Promise<Bookmark[]> {
    const bytes = await readFile(this.#file).catch(ignoring("ENOENT"));
    try {
      const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
      return Bookmark.array().parse(JSON.parse(text.trim() || "[]"));
    } catch (cause) {
      throw new ToolError("The bookmarks file is corrupt. It was left as it is: repair or remove it.", {
        cause,
      });
    }
  }

  edit<T>(change: (bookmarks: Bookmark[]) => T | Promise<T>): Promise<T> {
    const edited = this.#queue.then(async () => {
      const file = (await realpath(this.#file).catch(ignoring("ENOENT"))) ?? this.#file;
      return locked(file, async () => {
        const before = await this.read();
        const after = structuredClone(before);
        const result = await change(after);
        if (!isDeepStrictEqual(after, before))
          await writeAtomically(file, `${JSON.stringify(after, null, 2)}\n`);
        return result;
      });
    });
    this.#queue = edited.catch(() => {});
    return edited;
  }
}
