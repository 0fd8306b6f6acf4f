// What is secret in a server's settings, going by the names and the places of values.
// The twin of mcp_lockstep/secrets/judge.py, whose comments give the reasons.

const anyOf = (...patterns: RegExp[]) => new RegExp(patterns.map(({ source }) => source).join("|"));

// The patterns for names see them in snake case.
const SURE = anyOf(
  /(?:passw(?:or)?d|pass_?(?:phrase|code)|secret|credential|authorization|cookie|mnemonic|seed_phrase)s?$/,
  /(?:card_number|security_answer|(?:recovery|backup|mfa|2fa|otp|security)_code)s?$/,
  /(?:api|access|account|private|secret|auth|licen[cs]e|signing|(?:en|de)cryption|master)_?(?:key|token)s?$/,
  /(?:session|app|client|service|admin|deploy|ssh|gpg|hmac|aes|jwt|shared|subscription)_?(?:key|token)s?$/,
  /(?:consumer|webhook|recovery|refresh|bearer|stripe|openai|anthropic|aws|github|slack|sendgrid)_?(?:key|token)s?$/,
  /(?:^|_)(?:pwd|pw|pat|t?otp|jwt|bearer|creds|psk|(?:db|ssh|smtp|mail|user|admin|root|store|key)?pass)$/,
  /(?:^|_)(?:pin|pin_?code|cv[vc]|auth|key|sig|signature)$|token$/,
);
const POSSIBLE = /secret|passw|credential|(?:^|_)(?:(?:key|token)s?|auth|sig|signature)(?:_|$)/;
const HARMLESS = anyOf(
  /(?:public|publishable|pub)_?(?:\w+_)?keys?$/,
  /(?:^|_)(?:sort|primary|foreign|partition|range|hash|row|unique|project|issue|cache|order|group)_?keys?$/,
  /(?:^|_)(?:object|s3|idempotency|routing|translation|parent|lookup|hot|short)_?keys?$/,
  /(?:^|_)(?:page|next|prev|previous|continuation|pagination|cursor|progress|sync|resume)_?tokens?$/,
  /(?:^|_)(?:stop|start|end|first|last|max|min|per|eos|bos|pad|unk|design|from|to)_?tokens?$/,
  /(?:^|_)(?:boarding|first|second|single|multi|render|compiler|day|season|high|low|band|must|all)_pass$/,
  /(?:^|_)(?:tests?|checks?|did)_pass$/,
  /(?:^|_)(?:id|arn|url|uri|endpoint|file|path|dir|name|title|label|description|type|kind|format|mode)s?$/,
  /(?:^|_)(?:method|scheme|provider|algorithm|header|prefix|host|domain|port|user|username|login|email)s?$/,
  /(?:^|_)(?:issuer|audience|scope|sha|version|region|env|length|count|status|state|policy|required)s?$/,
  /(?:^|_)(?:error|message|at|created|updated|expires|expiry|in|ttl|tag|ref|pattern|site)s?$/,
);
const QUALIFIERS =
  /(?:_(?:value|hash|b64|base64|base|hex|pem|json|plain|text|string|raw|data|list|confirm|confirmation|again|old|new|prod|production|staging|dev|test|live|(?:for|of)_\w+))*_?\d*$/;

const SCHEME = /^(?:bearer|basic|token|apikey|bot) +(?=\S)/i;
const NO_SECRET =
  /^(?:true|false|null|nil|none|undefined|yes|no|on|off|basic|bearer|oauth2?|str|string|required|optional|password|secret|token|\W*(?:redacted|hidden|masked)[\w-]*\W*|x{3,}|[*•.]+)$/i;
const PLACEHOLDER =
  /^(?:(?:\$|\{\$\})\{[^{}]*\}+|\$[A-Z_]+|%[A-Z_]+%|\{+ ?[A-Za-z_][\w.]* ?\}+|<[A-Za-z _-]+>)$/;
const PATH = anyOf(
  /^(?![A-Za-z0-9+/]{32,}=*$)(?:~|\.{1,2}|\$?\{\w+\}|\/[\w .@-]+)(?:\/[\w .@-]+)+\/?$/,
  /^[A-Za-z]:\\.*$|^[\w./-]+\.(?:json|ya?ml|pem|key|p12|txt)$/,
);
const RANDOM = /^(?!.*(?:\s|:\/\/)).*(?=[A-Za-z]{0,40}[0-9])(?=[0-9]{0,40}[A-Za-z])[A-Za-z0-9]{12}/;

// Each finds a name in a text. Its value begins where the match ends.
const NAMES = [
  /(?<![\w.-])([\w.-]{2,60})["']?[ \t]*(?:=(?!=)|:(?!\/\/))[ \t]*/g,
  /(?<![\w-])--?([A-Za-z][\w-]{1,60})[ \t]+(?![-<|>&])/g,
];
const QUOTED = /^(?:"((?:[^"\\\n]|\\.)+)"|'([^'\n]+)'|\{([^{}\n]+)\}(?=;|$))/;
const BARE =
  /^(?:bearer |basic |token )?(?!["'[{])((?:(?![;&,](?:[\w .-]{1,40}=|\s|$|["'])|["'](?!\w))\S)+)/i;
// Each finds a password by its place alone.
const PLACES = [
  /:\/\/[^\s:/@]*:(?!\d+[/?#,])([^\s"'<>]{1,256}?)@(?![^\s/@,"']*@)/g,
  /https?:\/\/([^\s:/@]{8,})@/g,
  /^(?!mailto:|npm:|jsr:|jdbc:)[\w.-]+:(?!\/\/)(\S+)@(?!sha256:|latest|next)[A-Za-z(/]\S*$/g,
  /jdbc:oracle:\w+:\w+\/(\S+)@/g,
  /^(?:bearer|basic|token) +(?![a-z]+$)(\S+)$/gi,
  /(?<!\S)(?:-u|--user|--proxy-user)[ =]["']?(?![\d$])[^\s:"']+:([^\s"']+)/g,
  /\b(?:mysql\w*|mariadb)\b[^\n|;]{0,200}? -p["']?([^\s"']+)/g,
  /\b(?:sshpass|mongo\w*|login)\b[^\n|;]{0,200}? -p ["']?([^\s"']+)/g,
  /\bredis-cli\b[^\n|;]{0,200}? -a ["']?([^\s"']+)/g,
];

type Named = [name: string, value: unknown];

export function namesASecret(name: string): boolean {
  const words = wordsOf(name);
  return SURE.test(words) && !HARMLESS.test(words);
}

/** The secrets in a text, in JSON, or in the words of a command. `name` is the one it stands under. */
export function secretsIn(value: unknown, name = ""): string[] {
  if (typeof value === "object" && value !== null) {
    const parts = Array.isArray(value) ? items(value, name) : members(Object.entries(value), name);
    return parts.flatMap(([label, part]) => secretsIn(part, label));
  }
  const text = String(value).trim();
  const named: [string, string][] = [[name, text.replace(SCHEME, "")], ...namedInText(text)];
  const found = named.filter(([label, part]) => isSecret(label, part)).map(([, part]) => part);
  return [...found, ...(/^[[{]/.test(text) ? secretsInJson(text, name) : [])];
}

function secretsInJson(text: string, name: string): string[] {
  try {
    return secretsIn(JSON.parse(text), name);
  } catch {
    return [];
  }
}

function wordsOf(name: string): string {
  const spaced = name.replace(/(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])/g, "_");
  return (spaced.toLowerCase().match(/[a-z0-9]+/g) ?? []).join("_").replace(QUALIFIERS, "");
}

function isSecret(name: string, value: string): boolean {
  const words = wordsOf(name);
  if (HARMLESS.test(words) || value.length < 3 || value === name) return false;
  if (NO_SECRET.test(value) || PLACEHOLDER.test(value) || PATH.test(value)) return false;
  return SURE.test(words) || (POSSIBLE.test(words) && RANDOM.test(value));
}

function members(entries: Named[], outer: string): Named[] {
  const isLabel = ([key, value]: Named) => /(?:name|key)$/i.test(key) && namesASecret(String(value));
  const label = entries.find(isLabel);
  return entries
    .filter((entry) => entry !== label)
    .map(([key, value]) => {
      if (label && /values?$/i.test(key)) return [String(label[1]), value];
      return [namesASecret(outer) && !HARMLESS.test(wordsOf(key)) ? outer : key, value];
    });
}

function items(list: unknown[], outer: string): Named[] {
  const words = list.filter((item) => typeof item === "string");
  const flagged = words.slice(1).flatMap((word, index): Named[] => {
    const flag = words[index] ?? "";
    return /^-[^=]{2,}$/.test(flag) && !word.startsWith("--") ? [[flag, word]] : [];
  });
  const line = words.filter((word) => !/\s/.test(word)).join(" ");
  return [...list.map((item): Named => [outer, item]), ...flagged, ["", line]];
}

function* namedInText(text: string): Generator<[string, string]> {
  for (const match of NAMES.flatMap((pattern) => [...text.matchAll(pattern)])) {
    const [name = "", before] = [match[1], text[match.index - 1] ?? ""];
    const rest = text.slice(match.index + match[0].length);
    const quoted = QUOTED.exec(rest)?.slice(1).find(Boolean);
    const field = before === ";" ? /^[^;\n]+/.exec(rest)?.[0] : undefined;
    const value = quoted ?? field ?? BARE.exec(rest)?.[1] ?? "";
    yield [name, /[?&#]/.test(before) ? (value.split(/[&#]/)[0] ?? "") : value.replace(SCHEME, "")];
  }
  for (const match of PLACES.flatMap((pattern) => [...text.matchAll(pattern)]))
    yield ["password", match[1] ?? ""];
}
