# What the judge of secrets must say.
# In an example, each secret is one of these words, all of which must be found. A harmless one yields none.
marks: [Zq7hunter, "Example2026!", swordfish, "two words&more", a b c d, q7Lm2Zr9Tb4Wc8Vn, "4821", open sesame now, "sid=k9x2; theme=dark"]

# Of a server's variables, headers and flags.
names:
  secret: [
    API_KEY, apiKey, APIKEY, X-Api-Key, OPENAI_APIKey, db_pass, DB_PASS, PGPASSWORD, MYSQL_PWD, SSHPASS, stripe_key,
    ACME_KEY, KEY, --key, TOKEN, --token, GITHUB_PAT, githubToken, _authToken, Authorization, Proxy-Authorization,
    Cookie, client_secret, SECRET_KEY_BASE, API_KEY_2, password2, API_KEY_PROD, PASSWORD_HASH, PRIVATE_KEY_B64,
    passphrase, PIN, sig, X-Amz-Signature, MNEMONIC, API_KEYS, CREDENTIALS, REDIS_AUTH, token_for_ci, PUBLIC_DB_PASSWORD,
  ]
  harmless: [
    max_tokens, MAX_TOKEN, sort_key, PRIMARY_KEY, partitionKey, Idempotency-Key, PUBLIC_KEY, STRIPE_PUBLISHABLE_KEY,
    passenger, bypass, compass, boarding_pass, PASSTHROUGH, tokenizer, keyboard, monkey, hotkey, secretary, author,
    AUTHORITY, TOKEN_URL, PASSWORD_FILE, SECRET_NAME, KEY_ID, AUTH_MODE, page_token, nextToken, PATH, pattern, SPIN,
    PASSWORD_MIN_LENGTH, TOKEN_TTL, SIGNAL,
  ]

# A name and its value, or the words of a command.
settings:
  secret:
    - {DB_PASS: swordfish}
    - {ACME_KEY: swordfish}
    - {PIN: "4821"}
    - {TOKEN_STORE: q7Lm2Zr9Tb4Wc8Vn}
    - {Authorization: Bearer swordfish}
    - {UPSTREAM: Bearer Zq7hunter}
    - {DSN: "Server=db;Password=Example2026!;"}
    - {DSN: "Server=db;Pwd=two words&more;Encrypt=true"}
    - {DSN: "Driver={ODBC Driver 18};UID=sa;PWD={two words&more};"}
    - {DSN: "host=db password='a b c d' user=app"}
    - {DSN: "host=db password=swordfish user=app"}
    - {DSN: "Endpoint=sb://a.test/;SharedAccessKeyName=root;SharedAccessKey=Zq7hunter"}
    - {DSN: "cache.test:6380,password=Zq7hunter,ssl=True"}
    - {DSN: "app:swordfish@tcp(db:3306)/main"}
    - {DSN: "jdbc:oracle:thin:app/swordfish@db.test:1521/main"}
    - {DSN: "jdbc:postgresql://db.test/main?user=app&password=swordfish&ssl=true"}
    - {URL: "postgres://app:Example2026!@db.test/main"}
    - {URL: "redis://:swordfish@cache.test"}
    - {URL: "amqp://a:swordfish@one.test,amqp://a:Zq7hunter@two.test"}
    - {URL: "https://q7Lm2Zr9Tb4Wc8Vn@git.test/a.git"}
    - {URL: "https://api.test/v1?q=1&key=swordfish#top"}
    - {URL: "https://app.test/back#access_token=Zq7hunter&state=1"}
    - {CONFIG: '{"db": {"user": "app", "pass": "swordfish"}}'}
    - {CONFIG: '{"passwords": ["swordfish", "Zq7hunter"]}'}
    - {CONFIG: '{"secret": {"value": "swordfish"}}'}
    - {CONFIG: '[{"name": "DB_PASSWORD", "value": "swordfish"}]'}
    - {JAVA_OPTS: "-Xmx1g -Ddb.password=swordfish -Dmode=fast"}
    - [serve, --password, swordfish]
    - [serve, --password, a b c d]
    - [serve, --db-pass=swordfish, --port, "80"]
    - [serve, -token, swordfish]
    - [serve, --connection-string, "Server=db;Password=Example2026!;"]
    - [serve, "Server=db;Password=Example2026!;"]
    - [serve, --header, "X-Api-Key: swordfish"]
    - [serve, --header, "Authorization:Bearer Zq7hunter"]
    - [docker, run, -e, DB_PASS=swordfish, image]
    - [sh, -c, "serve --api-key swordfish --port 80"]
    - [mysql-mcp, -u, root, -pswordfish]
    - [curl, -u, "ann:swordfish", "https://api.test"]
  harmless:
    - {MAX_TOKENS: "100000"}
    - {SORT_KEY: created_at}
    - {TENANT_ID: q7Lm2Zr9Tb4Wc8Vn}
    - {TOKEN_STORE: keychain}
    - {SSH_KEY: /home/ann/.ssh/id_ed25519}
    - {GOOGLE_APPLICATION_CREDENTIALS: config/service.json}
    - {USE_TOKEN: "true"}
    - {API_KEY: "${API_KEY}"}
    - {DSN: "Server=db;User Id=sa;Password=${DB_PASSWORD};"}
    - {URL: "http://localhost:8080/users/ann@host.test?sort_key=name"}
    - {URL: "ssh://git@git.test/a.git"}
    - [serve, --auth, none, --key-file, id.pem, --max-tokens, "4096", --no-password, --verbose]
    - [docker, run, -p, "8080:80", -u, "1000:1000", "image:1.2@sha256:ab12"]
    - [npx, -y, "npm:server@latest", --header, "Authorization:${AUTH_HEADER}"]

# Arguments, answers and the text of files.
data:
  secret:
    - {db_pass: swordfish}
    - {stripe_key: swordfish}
    - {acme_key: Zq7hunter}
    - {user: ann, pass: swordfish}
    - {token: swordfish}
    - {key: q7Lm2Zr9Tb4Wc8Vn}
    - {pin: 4821}
    - {passwords: [swordfish, Zq7hunter]}
    - {passwords: {ann: swordfish, bob: [Zq7hunter]}}
    - {api_keys: [{id: 1, name: ci, value: swordfish}]}
    - {secret: {value: swordfish}}
    - {token: {value: q7Lm2Zr9Tb4Wc8Vn}}
    - {credentials: {user: ann, type: basic, word: swordfish}}
    - {auth: {user: ann, password: swordfish}}
    - {name: DB_PASSWORD, value: swordfish}
    - {env: [{key: apiKey, value: swordfish}, {key: mode, value: fast}]}
    - {ParameterKey: DbPassword, ParameterValue: swordfish}
    - {Name: /prod/db, Type: SecureString, Value: swordfish}
    - {name: db, value: swordfish, sensitive: true}
    - {cookies: [{name: sid, value: swordfish, domain: app.test}]}
    - {headers: [[Accept, text/html], [X-Api-Key, Zq7hunter]]}
    - {argv: [deploy, --password, swordfish]}
    - {columns: [user, password], rows: [[ann, swordfish], [bob, Zq7hunter]]}
    - [[user, password], [ann, swordfish]]
    - deploy --password swordfish now
    - deploy --password "a b c d"
    - deploy --token=Zq7hunter && echo done
    - PGPASSWORD=swordfish psql -h db
    - "mode: fast\npassphrase: open sesame now\n"
    - mysql -u root -pswordfish shop
    - sshpass -p swordfish ssh db
    - docker login -u ann -p swordfish registry.test
    - redis-cli -h cache -a swordfish
    - "curl -H 'Authorization: Bearer swordfish' -u ann:Zq7hunter https://api.test"
    - "export API_KEY='swordfish'\r\nREGION=eu\r\n"
    - "[db]\npassword = swordfish\n"
    - "db:\n  user: ann\n  password: swordfish  # rotate\n"
    - "passwords:\n  - swordfish\n  - 'Zq7hunter'\nmode: fast\n"
    - "secret:\n  name: db\n  value: swordfish\n"
    - "env:\n- name: DB_PASSWORD\n  value: swordfish\n"
    - "{'db_pass': 'swordfish', 'passwords': ['Zq7hunter']}"
    - 'Found one: {"secret": {"value": "swordfish"}} in 3 ms'
    - 'log: {\"password\": \"swordfish\"'
    - "user: ann, password: swordfish, role: admin"
    - "**Password:** Zq7hunter"
    - The password is Zq7hunter.
    - <db><user>ann</user><password>swordfish</password></db>
    - <add key="ApiKey" value="swordfish"/>
    - machine api.test login ann password swordfish
    - "machine api.test\n  login ann\n  password swordfish\n"
    - "db.test:5432:main:ann:swordfish"
    - //registry.test/:_authToken=Zq7hunter
    - CREATE USER ann IDENTIFIED BY 'swordfish'
    - ALTER ROLE ann WITH PASSWORD 'swordfish'
    - "user,password\nann,swordfish\nbob,Zq7hunter\n"
    - "| user | api_key |\n|---|---|\n| ann | swordfish |\n"
    - "Cookie: sid=k9x2; theme=dark"
  harmless:
    - {max_tokens: 4096, usage: {prompt_tokens: 12345}, tokens: [Hello, world], token: Hello}
    - {sort_key: created_at, issue_key: PROJ-123, key: "user:42", field_key: first_name, keys: [a1, title]}
    - {passenger: Ann Lee, boarding_pass: 12A-XK42, pass: 120, bypass: always, compass: north}
    - {next_page_token: q7Lm2Zr9Tb4Wc8Vn, idempotency_key: q7Lm2Zr9Tb4Wc8Vn, public_key: q7Lm2Zr9Tb4Wc8Vn}
    - {author: Ann, signature: "def add(a, b)", pin: left, gpio_pin: 13, auth: azure-cli, input_token: USDC}
    - {password: "********", secret: false, api_key: "<your key>", pwd: /home/ann, token_type: Bearer}
    - {secret: {name: db-main, created_at: "2031-03-09", version: "1234"}}
    - {properties: {password: {type: string, description: Yours, minLength: 8}}, required: [password, email]}
    - {name: DB_HOST, value: db.test}
    - {type: key, value: Enter}
    - {columns: [user, city], rows: [[ann, Oslo]]}
    - "Invalid password: must be longer"
    - "password: The user's password"
    - The password is wrong. Your token is invalid.
    - Use --password to log in, or pass --token <token>.
    - "password = get_password()\ntoken = self.token\ndef login(password: str): ..."
    - "name,key\nAnn,C major\n"
    - Basic understanding
    - mailto:ann@host.test
    - "https://app.test/?q=password&page_token=q7Lm2Zr9Tb4Wc8Vn"
