// Changing a file that other calls and processes change too.
import { randomUUID } from "node:crypto";
import { mkdir, rename, rm, rmdir, stat, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const ABANDONED_AFTER_MS = 10_000;
const GIVE_UP_AFTER_MS = 20_000;

/** Holds FILE.lock. It is a folder, because making one is atomic on every system and in every language. */
export async function locked<T>(file: string, action: () => Promise<T>): Promise<T> {
  const lock = `${file}.lock`;
  await mkdir(dirname(file), { recursive: true });
  const deadline = performance.now() + GIVE_UP_AFTER_MS;
  while (!(await take(lock))) {
    if (performance.now() > deadline) throw new Error(`${lock} is still held`);
    await clearIfAbandoned(lock);
    await sleep(10);
  }
  try {
    return await action();
  } finally {
    await rmdir(lock);
  }
}

/** A reader, or a crash, finds the old content or the new, never a mix. */
export async function writeAtomically(file: string, text: string): Promise<void> {
  const draft = `${file}.${randomUUID()}.tmp`;
  try {
    await writeFile(draft, text, { flag: "wx", mode: 0o600, flush: true });
    await rename(draft, file);
  } finally {
    await rm(draft, { force: true });
  }
}

/** For `.catch`: turns one system error into `undefined`, and lets the others through. */
export function ignoring(code: string): (error: NodeJS.ErrnoException) => undefined {
  return (error) => {
    if (error.code !== code) throw error;
  };
}

function take(lock: string): Promise<true | undefined> {
  return mkdir(lock).then(() => true, ignoring("EEXIST"));
}

/** Removes the lock of a process that was killed: one waiter at a time, lest two both take its place. */
async function clearIfAbandoned(lock: string): Promise<void> {
  const turn = `${lock}.clearing`;
  if ((await isAbandoned(lock)) && (await take(turn))) {
    try {
      if (await isAbandoned(lock)) await rmdir(lock);
    } finally {
      await rmdir(turn);
    }
  }
}

async function isAbandoned(lock: string): Promise<boolean> {
  const held = await stat(lock).catch(ignoring("ENOENT"));
  return held !== undefined && Date.now() - held.mtimeMs > ABANDONED_AFTER_MS;
}
