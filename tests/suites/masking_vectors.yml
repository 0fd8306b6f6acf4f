# What a report must show for a text.
# `env` holds the variables that lockstep.yml names. Each pair is a text and what is shown; a lone text stays as it is.
a connection string, and its password alone:
  env: {DSN: "Server=db;User=sa;Password=Tr0ub4dor!;"}
  texts:
    - ["cannot open Server=db;User=sa;Password=Tr0ub4dor!; now", "cannot open ${DSN} now"]
    - ["login failed with Tr0ub4dor!", "login failed with ***"]
    - ["Server%3Ddb%3BUser%3Dsa%3BPassword%3DTr0ub4dor%21%3B", "${DSN}"]
    - ["assert 'Server=db;Us...d=Tr0ub4dor!;' == ''", "assert '${DSN}...${DSN}' == ''"]
    - "Server=db is down for sa"
passwords in other formats:
  env:
    ADO: "Server=db;Pwd=two words&more"
    LIBPQ: "host=db password='a b c d' user=app"
    GO: "app:s3cr3t@tcp(db)/main"
    ACCOUNT: '{"type": "account", "private_key": "k9\nQ2mx7"}'
    PROXY_CREDENTIALS: "ann:hunter2"
    HEADER: "Bearer abc.def"
  texts:
    - ["<two words&more> <a b c d> <s3cr3t> <hunter2> <abc.def>", "<***> <***> <***> <***> <***>"]
    - ["key k9\nQ2mx7", "key ***"]
    - "the account of app on db"
a URL:
  env: {DATABASE_URL: "postgres://app:p%40ss%2Fw0rd@db.test/main", HOOK: "https://hooks.test/T1/z9x8?token=q1w2"}
  texts:
    - ["at postgres://app:p%40ss%2Fw0rd@db.test/main", "at ${DATABASE_URL}"]
    - ["bad password p@ss/w0rd for app", "bad password *** for app"]
    - ["Basic YXBwOnBAc3MvdzByZA==", "Basic YXBwOnBA***ZA=="]
    - ["POST https://hooks.test/T1/z9x8 with q1w2", "POST ${HOOK} with ***"]
escapes:
  env: {VALUE: "a\"b'c\\d <é&😀> /z"}
  texts:
    - ['"a\"b''c\\d <é&😀> /z"', '"${VALUE}"']
    - ['a\"b''c\\d \u003c\u00E9\u0026\ud83d\ude00> \/z', "${VALUE}"]
    - ['a\\\"b''c\\\\d <\\u00e9&\\ud83d\\ude00> /z', "${VALUE}"]
    - ['a"b\''c\\d <\xe9&\U0001f600> /z', "${VALUE}"]
    - ['a"b\''c\\d <\xc3\xa9&\xf0\x9f\x98\x80> /z', "${VALUE}"]
    - ["a%22b%27c%5Cd+%3C%c3%a9%26%F0%9F%98%80%3E%20/z", "${VALUE}"]
    - ['a&quot;b&#x27;c\d &lt;&#233;&amp;😀&gt; /z', "${VALUE}"]
    - ["YSJiJ2NcZCA8w6km8J+YgD4gL3o=", "${VALUE}"]
several lines:
  env: {NOTE: "first line\r\n  second line\n}\n"}
  texts:
    - ["<first line\n  second line\n}>", "<${NOTE}>"]
    - ['"first line\r\n  second line\n}\n"', '"${NOTE}\n"']
    - ["E  first line\nE  second line", "E  ${NOTE}\nE  ${NOTE}"]
    - "{}"
a key that a logger has wrapped:
  env: {SERVICE_TOKEN: q7Lm2Zr9Tb4Wc8Vn1Kd5Hs3Jf6Pg0Ae, SORT_KEY: created_at_2}
  texts:
    - ["ERROR refused q7Lm2Zr9Tb4Wc8V  app.py:3\n      n1Kd5Hs3Jf6Pg0Ae", "ERROR refused ***  app.py:3\n      ***"]
    - ["order by created_at_2", "order by ${SORT_KEY}"]
short secrets:
  env: {API_KEY: "x7!", PIN: "042", DB_PASSWORD: "test", WORD: "kiwi"}
  texts:
    - ["key=x7! pin 042, 'test' and kiwi.", "key=*** pin ***, '***' and ${WORD}."]
    - ['line\nkiwi', 'line\n${WORD}']
    - 'bash test.sh: latest 10425 kiwis in src/kiwi/a.py, kiwi-rule, {"kiwi": 1}'
a port and a home folder:
  env: {PORT: "8080", HOME: /home/ann, SSH_KEY: /keys/id}
  texts:
    - ["http://127.0.0.1:8080/mcp", "http://127.0.0.1:${PORT}/mcp"]
    - ["no file /home/ann/.config or /keys/id", "no file ${HOME}/.config or ${SSH_KEY}"]
    - "18080 bytes in 0.8080 s from /home/anna and /mnt/home/ann"
switches, small numbers and the words of reports:
  env: {DEBUG: "true", WORKERS: "1", WAIT: "500", LOG_LEVEL: warning, EMPTY: "", USE_TOKEN: "1"}
  texts:
    - 'warning: 1 item, HTTP 500, "isError": true'
    - ["DEBUG=true {'WORKERS': '1'}", "DEBUG=${DEBUG} {'WORKERS': '${WORKERS}'}"]
a value that spells a name:
  env: {PORT: "8080", WHICH: PORT}
  texts:
    - ["8080 and PORT", "${PORT} and ${WHICH}"]
commands and control characters:
  env: {API_TOKEN: made-up-9f3k}
  texts:
    - ["a\n::error::forged\n \t::stop-commands::x", "a\n:\\u003aerror::forged\n \t:\\u003astop-commands::x"]
    - ["a\r::error::x ##[group] ##vso[task]", "a\\u000d::error::x ##\\u005bgroup] ##vso\\u005btask]"]
    - ["\e[31m::error::made-\e[0mup-9f3k\r\n", ":\\u003aerror::***\n"]
    - ["\e[2J\0\x9b\u202e\u2066\u200f\u2028\uffff", '\u001b[2J\u0000\u009b\u202e\u2066\u200f\u2028\uffff']
    - "tests/test_a.py::test_b\tпривет 😀"
