// Regular expressions that mean the same here as in the Python runner.
import { Failure, messageOf } from "./failure.ts";

const FLAGS = /^\(\?([ims]+)\)/;
const TOKEN = /\\.|\[(?:\\.|[^\]\\])*\]|\(\?[^:=!<]|[*+?}]\+|\{,\d+\}/gs;
// Syntax that only one of the two languages knows, or that each reads differently.
const UNSHARED = /^(?:\\[AZzpPkNUac]|\(\?|[*+?}]\+|\{,)/;

/** Throws a Failure if the pattern itself is at fault. */
export function search(pattern: string, text: string): RegExpExecArray | null {
  const flags = FLAGS.exec(pattern)?.[1] ?? "";
  const source = pattern.replace(FLAGS, "");
  const unshared = source.match(TOKEN)?.find((token) => UNSHARED.test(token));
  if (unshared)
    throw new Failure(`the regex ${pattern} uses ${unshared}, which Python and JavaScript do not share`);
  try {
    return new RegExp(forUnicodeMode(source), `${flags}u`).exec(text);
  } catch (error) {
    throw new Failure(`the regex ${pattern} is broken: ${messageOf(error)}`);
  }
}

export function literal(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

/** Unicode mode counts characters as Python does, but refuses lone brackets and needless escapes such as \:. */
function forUnicodeMode(source: string): string {
  return source
    .replace(/\\.|\[(?:\\.|[^\]\\])*\]|\{\d+(?:,\d*)?\}|([{}\]])/gs, (token, lone) =>
      lone ? `\\${lone}` : token,
    )
    .replace(/\\(.)/gsu, (token, char) =>
      /[A-Za-z0-9]/.test(char) ? token : `\\u{${char.codePointAt(0).toString(16)}}`,
    );
}
