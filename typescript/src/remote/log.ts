// One JSON object a line on stderr. Log no token and no argument.

export function now(): string {
  return new Date().toISOString();
}

export function log(event: string, fields: Record<string, unknown> = {}): void {
  console.error(JSON.stringify({ time: now(), event, ...fields }));
}
