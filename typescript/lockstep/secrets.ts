// Keeping the secrets that lockstep.yml passes to a server out of test reports.
const SECRET_NAME = /key|token|secret|passw|credential|auth/i;
// A shorter value turns up in honest text by chance.
const SHORTEST = 8;

const secrets = new Set<string>();

/** Has a setting's value masked from now on, if its name says that it is secret. */
export function remember(name: string, value: string): string {
  if (SECRET_NAME.test(name) && value.length >= SHORTEST)
    secrets.add(value).add(JSON.stringify(value).slice(1, -1));
  return value;
}

export function mask(text: string): string {
  return [...secrets].reduce((masked, secret) => masked.replaceAll(secret, "***"), text);
}
