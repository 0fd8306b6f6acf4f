// Each caller sees a store that holds only their own bookmarks, so no tool can forget to check.
import { isDeepStrictEqual } from "node:util";
import type { Bookmark, Store } from "./store.ts";

/** A bookmark without an `owner` belongs to the local user, whose subject is null. */
export function ownedStore(store: Store, subject: () => string | null): Store {
  const isMine = (bookmark: Bookmark) => (bookmark.owner ?? null) === subject();
  return {
    read: async () => (await store.read()).filter(isMine),
    edit: (change) =>
      store.edit(async (everyones) => {
        const before = everyones.filter(isMine);
        const after = [...before];
        const result = await change(after);
        if (!isDeepStrictEqual(after, before)) {
          const owner = subject() ? { owner: subject() } : {};
          const others = everyones.splice(0).filter((each) => !isMine(each));
          const mine = after.map((each) => ({ ...each, ...owner }));
          for (const each of [...others, ...mine]) everyones.push(each);
        }
        return result;
      }),
  };
}
