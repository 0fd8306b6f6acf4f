// node:test's JUnit reporter, but a file that fails as a whole gets its stderr in place of "test failed".
import { resolve } from "node:path";
import { junit } from "node:test/reporters";

export default async function* report(events) {
  yield* junit(withStderr(events));
}

async function* withStderr(events) {
  const stderr = new Map();
  for await (const { type, data } of events) {
    const file = data?.file && resolve(data.file);
    if (type === "test:stderr") stderr.set(file, (stderr.get(file) ?? "") + data.message);
    if (type === "test:fail" && resolve(data.name) === file && stderr.has(file)) {
      const error = Object.assign(new Error("test failed"), { stack: stderr.get(file) });
      yield { type, data: { ...data, details: { ...data.details, error } } };
    } else {
      yield { type, data };
    }
  }
}
