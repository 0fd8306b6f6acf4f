# Inputs, and the exact results that test_vectors.py expects for them.

# `actual` is JSON text, so that it does not pass through the reader under test.
matches:
  # Subset, the default
  - {expect: {a: 1}, actual: '{"a": 1, "b": 2}'}
  - {expect: {a: {b: 1}}, actual: '{"a": {"b": 2}}', differences: ["a.b: expected 1, got 2"]}
  - {expect: {a: null}, actual: '{"b": 1}', differences: ['a: is missing; the fields are ["b"]']}
  - {expect: {toString: 1}, actual: '{}', differences: ["toString: is missing; the fields are []"]}
  - {expect: {}, actual: '{"a": 1}'}
  - {expect: {json: 1}, actual: '{"a": 1}', differences: ['json: is missing; the fields are ["a"]']}
  - {expect: {}, actual: '[]', differences: ["expected {}, got []"]}
  - {expect: {a: 1}, actual: '"x"', differences: ['"a" is not a matcher, and "x" has no fields']}
  - {expect: {subset: {a: 1}}, actual: '{"a": 1, "b": 2}'}
  - {expect: true, actual: '1', differences: ["expected true, got 1"]}
  - {expect: [0], actual: '[false]', differences: ["[0]: expected 0, got false"]}
  - {expect: 1, actual: '1.0'}
  - {expect: "1", actual: '1', differences: ['expected "1", got 1']}
  - {expect: {a: [Sure?, https://example.com/?q=1]}, actual: '{"a": ["Sure?", "https://example.com/?q=1"]}'}
  # Lists
  - {expect: [{a: 1}, {contains: b}], actual: '[{"a": 1, "z": 0}, "abc"]'}
  - {expect: [1, 2], actual: '[2, 2]', differences: ["[0]: expected 1, got 2"]}
  - {expect: [1], actual: '[1, 2]', differences: ["expected a list of 1, got 2: [1,2]"]}
  # exact
  - {expect: {exact: {a: [1]}}, actual: '{"a": [1]}'}
  - {expect: {exact: [{a: 1}]}, actual: '[{"a": 1, "b": 2}]', differences: ["[0].b: is not expected, and holds 2"]}
  - {expect: {exact: {a: true}}, actual: '{"a": 1}', differences: ["a: expected true, got 1"]}
  - {expect: {exact: {a: 1}}, actual: '{}', differences: ["a: is missing; the fields are []"]}
  - {expect: {exact: {contains: a}}, actual: '"abc"', differences: ['expected {"contains":"a"}, got "abc"']}
  # contains
  - {expect: {contains: [b, c]}, actual: '"abc"'}
  - {expect: {contains: [b, B]}, actual: '"abc"', differences: ['expected to contain "B", got "abc"']}
  - {expect: {contains: 42}, actual: '"note 42"'}
  - {expect: {contains: 3.10}, actual: '"3.10"', differences: ['cannot look for 3.1 in "3.10"']}
  - {expect: {contains: true}, actual: '"1 true"', differences: ['cannot look for true in "1 true"']}
  - {expect: {contains: {id: 2}}, actual: '["x", {"id": 2, "n": 0}]'}
  - {expect: {contains: b}, actual: '["abc"]', differences: ['expected to contain "b", got ["abc"]']}
  - {expect: {contains: id}, actual: '{"id": null}'}
  # length
  - {expect: {length: 2, contains: 1}, actual: '[1, 2]'}
  - {expect: {length: 1}, actual: '"🗼"'}
  - {expect: {length: {not: 0}}, actual: '[]', differences: ['expected length {"not":0}, got 0: []']}
  - {expect: {length: 1}, actual: '{"a": 1}', differences: ['{"a":1} has no length']}
  # is
  - {expect: [{is: string}, {is: number}, {is: "null"}, {is: array}, {is: object}, {is: boolean}], actual: '["", 1.5, null, [], {}, false]'}
  - {expect: {is: number}, actual: 'true', differences: ["expected a value of type number, got true"]}
  - {expect: {not: {is: nubmer}}, actual: '1', differences: ['`is` takes one of ["array","boolean","null","number","object","string"], not "nubmer"']}
  # json
  - {expect: {json: {a: [{is: number}]}}, actual: '" {\"a\": [1], \"b\": 2}\n"'}
  - {expect: {json: {length: 0}}, actual: '"[1]"', differences: ["json: expected length 0, got 1: [1]"]}
  - {expect: {json: {json: 1}}, actual: '"\"1\""'}
  - {expect: {json: 1}, actual: '{"json": 1}'}
  - {expect: {not: {json: 1}}, actual: '"NaN"', differences: ['"NaN" is not text that holds JSON']}
  - {expect: {not: {json: 1}}, actual: '2', differences: ['2 is not text that holds JSON']}
  # not
  - {expect: {not: {contains: password}}, actual: '{"user": "ada"}'}
  - {expect: {not: null}, actual: 'null', differences: ["expected anything but null, got null"]}
  - {expect: {not: {contans: x}}, actual: '"x"', differences: ['"contans" is not a matcher, and "x" has no fields']}
  - {expect: {not: {regex: x}}, actual: '5', differences: ['cannot match the regex "x" on 5']}
  - {expect: {not: {contians: a}}, actual: '{"a": 1}', differences: ["contians: is missing; did you mean 'contains'?"]}
  - {expect: {not: {titel: a}}, actual: '{"title": "a"}', differences: ["titel: is missing; did you mean 'title'?"]}
  - {expect: {not: {contains: {titel: a}}}, actual: '[{"title": "a"}]', differences: ["[0].titel: is missing; did you mean 'title'?"]}
  - {expect: {not: {contains: {regx: a}}}, actual: '["a"]', differences: ['[0]: "regx" is not a matcher, and "a" has no fields']}
  - {expect: {not: {length: {nto: 0}}}, actual: '[]', differences: ['"nto" is not a matcher, and 0 has no fields']}
  - {expect: {not: {length: "0"}}, actual: '[]', differences: ['expected length "0", got 0: []']}
  - {expect: {not: {contains: {id: 1}}}, actual: '["x", {"id": 2}]'}
  - {expect: {not: {date: 1, error: 1, note: 1, sunset: 1, line2: 1}}, actual: '{"data": 1, "errors": [], "line1": 1}'}
  # Nothing to look for
  - {expect: {contains: ""}, actual: '"a"', differences: ["`contains` has nothing to look for, so it cannot fail"]}
  - {expect: {contains: []}, actual: '[1]', differences: ["`contains` has nothing to look for, so it cannot fail"]}
  - {expect: {contains: ""}, actual: '["a", ""]'}
  - {expect: {contains: [true]}, actual: '[1]', differences: ["expected to contain true, got [1]"]}
  # A search that would never end is no pass, under `not` either
  - expect: {not: {regex: '^(\w+\s?)+$'}}
    actual: '"The quick brown fox jumps over the lazy dog and runs far away!"'
    differences: ['the regex ^(\w+\s?)+$ ran past the limit of 2 s; simplify it, above all a repeat inside a repeat']
  - {expect: {contains: {regex: '^(\w+\s?)+$'}}, actual: '["no!", "The quick brown fox"]'}
  # A field wins over the matcher of its name
  - {expect: {length: 180, regex: "(", not: false}, actual: '{"length": 180, "regex": "(", "not": false}'}
  - {expect: {contains: nuts}, actual: '{"contains": "milk", "nuts": 1}', differences: ['contains: expected "nuts", got "milk"']}
  # YAML 1.2
  - {expect: [3.10, "3.10", no, on, 2026-07-28, 012, 0o17, 0x1F, 1e3, 1_000, 1:30, ~, True], actual: '[3.1, "3.10", "no", "on", "2026-07-28", 12, 15, 31, 1000, "1_000", "1:30", null, true]'}
  - {expect: {exact: {3.10: a, no: b, 012: c, null: d}}, actual: '{"3.10": "a", "no": "b", "012": "c", "null": "d"}'}
  - {expect: &base {a: 1, b: 2}, actual: '{"a": 1, "b": 2}'}
  - {expect: {exact: {b: 3, <<: *base}}, actual: '{"a": 1, "b": 3}'}
  - {expect: {exact: {<<: [{a: 0}, *base]}}, actual: '{"a": 0, "b": 2}'}
  - {expect: {exact: {"<<": {a: 1}}}, actual: '{"<<": {"a": 1}}'}
  - {expect: "\ud83d\uddfc", actual: '"🗼"'}

# [pattern, text, the first group or whole match; null for none; false for a pattern that is refused]
regexes:
  - ['b+', abbc, bb]
  - ['id (\d+)', id 42, "42"]
  - ['(?<id>\d+)', id 42, "42"]
  - ['(?<=id )\d+(?!x)', id 42, "42"]
  - ['a$', "a\n", null]
  - ['(?m)^b$', "a\nb\nc", b]
  - ['a.b', "a\nb", null]
  - ['(?s)a.b', "a\nb", "a\nb"]
  - ['(?i)été', ÉTÉ, ÉTÉ]
  - ['\d', "٣", null]
  - ['[\w-]+', é-a, -a]
  - ['^.$', 🗼, 🗼]
  - ['[$]\$', $$, $$]
  - ['a\:\-\/\ b', "a:-/ b", "a:-/ b"]
  - ['{"a": \d{1,2}}', '{"a": 12}', '{"a": 12}']
  - ['\[a]', "[a]", "[a]"]
  - ['\++', a++, ++]
  - ['a.b', "a\rb", "a\rb"]
  - ['a.b', "a\u2028b", "a\u2028b"]
  - ['(?m)^b', "a\rb", null]
  - ['(?m)a$', "a\r\n", null]
  - ['\s', "\ufeff", null]
  - ['\S', "\ufeff", "\ufeff"]
  - ['\s+', "a\x1c\x85\xa0b", "\x1c\x85\xa0"]
  - ['[\w\s]+', "a\xa0é", "a\xa0"]
  - ['[^\S\n]', "\n\ufeff\t", "\t"]
  - ['\bb\b', ébé, b]
  - ['\B', "", ""]
  - ['(?i)[é\d]', É, É]
  - ['(?i)[\W]', ski, null]
  - ['(?i)istanbul', İSTANBUL, İSTANBUL]
  - ['^[^a]{2}$', 🗼🗼, 🗼🗼]
  - ['\ud83d\uddfc', 🗼, 🗼]
  - ['[]a]+', "a]", "a]"]
  - ['[[&]+', "[&", "[&"]
  - ['[\p{L}]', x, false]
  - ['[\w-z]', x, false]
  - ['\u{61}', a, false]
  - ['(?<=a+)b', ab, false]
  - ['[\s', x, false]
  - ['[]', x, false]
  - ['(', x, false]
  - ['\Ax\Z', x, false]
  - ['(?P<id>x)', x, false]
  - ['\p{L}', x, false]
  - ['x++', x, false]
  - ['x{,2}', x, false]
  - ['x(?i)', x, false]

# Case files that both runners refuse: [name, content, what the message holds]
refused:
  - [in-exact.yml, "tool: a\nexpect: {not: {exact: {isError: true}}}\n", "can never match exactly without 'text'"]
  - [in-subset.yml, "tool: a\nexpect: {not: {subset: {txet: a}}}\n", "did you mean 'text'?"]
  - [json-of-a-mapping.yml, "tool: a\nexpect: {not: {json: 1}}\n", "`json` needs text"]
  - [typo.yml, "- tool: a\n  argumnts: {}\n", "typo.yml:2: [0].argumnts: unknown key"]
  - [typo.json, "{\n\"tool\": \"a\",\n\"expects\": {}\n}", "typo.json:3: expects: unknown key"]
  - [step.yml, "steps:\n  - tool: a\n  - {tool: a, prompt: b}\n", "step.yml:3: steps[1]: needs exactly one of"]
  - [nothing.yml, "name: nothing\n", "nothing.yml:1: needs exactly one of"]
  - [both.yml, "tool: a\nsteps: [{tool: b}]\n", "both.yml:1: holds both 'steps' and"]
  - [setup.yml, "tool: a\nsetup:\n  - {tool: b, expect: {isError: true}}\n", "setup.yml:3: setup[0].expect: unknown key"]
  - [era.yml, "tool: a\neras: [new]\n", "era.yml:2: eras[0]: "]
  - [server.yml, "tool: a\nservers: [pyton]\n", "server.yml:2: servers[0]: 'pyton' is not among the servers"]
  - [override.yml, "tool: a\noverrides:\n  - {servers: [go], expect: {}}\n", "override.yml:3: overrides[0].servers[0]: 'go' is not"]
  - [everywhere.yml, "tool: a\noverrides: [{expect: {}}]\n", "everywhere.yml:2: overrides[0]: needs 'servers' or 'eras'"]
  - [no.yml, "tool: a\nexpect: {isError: no}\n", "no.yml:2: expect.isError: must be"]
  - [outcomes.yml, "tool: a\nexpect: {isError: true, error: {code: 1}}\n", "outcomes.yml:2: expect: a protocol error has no result"]
  - [parent.yml, "tool: a\nfiles: {a/../../x: text}\n", "parent.yml:2: files: a file's name must be a path below"]
  - [absolute.yml, "tool: a\nfiles: {/x: text}\n", "absolute.yml:2: files: a file's name must be a path below"]
  - [backslash.yml, "tool: a\nfiles: {..\\x: text}\n", "backslash.yml:2: files: a file's name must be a path below"]
  - [scratch.yml, "tool: a\ncapture: {scratch: text}\n", "scratch.yml:2: capture: a captured name"]
  - [unquoted.yml, "tool: a\narguments:\n  id: {id}\n  b: {{id}}\n", "unquoted.yml:4: a key must be text"]
  - [twice.yml, "tool: a\ntool: b\n", "twice.yml:2: "]
  - [twice.json, "{\"tool\": \"a\",\n\"tool\": \"b\"}", "twice.json:2: "]
  - [spelt.yml, "tool: a\narguments: {1: a, '1': b}\n", "spelt.yml:2: "]
  - [comma.json, "{\"tool\": \"a\",\n\"name\": \"b\" \"tags\": []}", "comma.json:2: broken JSON"]
  - [infinite.yml, "tool: a\narguments: {n: .inf}\n", "infinite.yml:2: .inf is not a number"]
  - [tag.yml, "tool: a\narguments: {n: !!binary aGk=}\n", "tag.yml:2: "]
  - [circle.yml, "tool: a\narguments: &a {n: *a}\n", "circle.yml:"]
  - [two.yml, "tool: a\n---\ntool: b\n", "two.yml:2: broken YAML"]
  - [comment.yml, "# later\n", "comment.yml:1: the file is empty"]
  - [none.yml, "[]\n", "none.yml:1: the file holds no case"]
  - [as.yml, "tool: a\nas: raeder\n", "as.yml:2: as: 'raeder' is not among the identities"]
  - [member.yml, "steps:\n  - together:\n    - tool: a\n    - {tool: a, as: bob}\n", "member.yml:4: steps[0].together[1].as: 'bob' is not"]
  - [nested.yml, "steps:\n  - together:\n    - tool: a\n    - {together: []}\n", "nested.yml:4: steps[0].together[1].together: unknown key"]
  - [alone.yml, "steps:\n  - together:\n    - tool: a\n    - {tool: a, interrupt: sigterm}\n", "alone.yml:4: steps[0].together[1]: a step that is interrupted"]
  - [unbounded.yml, "tool: a\ninterrupt: cancel\n", "unbounded.yml:1: a cancelled call needs 'within'"]
  - [answered.yml, "tool: a\ninterrupt: cancel\nwithin: 1\nexpect: {}\n", "answered.yml:1: a cancelled call has no answer"]
  - [fault.yml, "tool: a\nupstream: {fault: stal}\n", "fault.yml:2: upstream.fault: "]
  - [header.yml, "tool: a\nupstream: [{headers: {a: \"b\\n\"}}]\n", "header.yml:2: upstream[0].headers.a: must be a whole number or one line"]
  - [observe.yml, "tool: a\nobserve: {efects: 1}\n", "observe.yml:2: observe.efects: unknown key"]
  - [script.yml, "upstream: {}\nsteps: [{tool: b}]\n", "script.yml:1: holds both 'steps' and"]
  # Expectations that cannot fail
  - [txet.yml, "tool: a\nexpect:\n  not: {txet: {contains: hi}}\n", "txet.yml:3: expect.not.txet: unknown key; did you mean 'text'?"]
  - [contians.yml, "tool: a\nexpect: {text: {contians: x}}\n", "contians.yml:2: expect.text.contians: unknown key; did you mean 'contains'?"]
  - [absent.yml, "tool: a\nexpect: {not: {contains: structuredContnet}}\n", "did you mean 'structuredContent'?"]
  - [blank.yml, "tool: a\nexpect: {text: {contains: ''}}\n", "blank.yml:2: expect.text.contains: `contains` has nothing to look for"]
  - [star.yml, "tool: a\nexpect: {text: {regex: '.*'}}\n", 'star.yml:2: expect.text.regex: ".*" matches every text']
  - [bar.yml, "tool: a\nobserve: {log: {regex: '^(saved|)'}}\n", "bar.yml:2: observe.log.regex: \"^(saved|)\" matches every text"]
  - [dotall.yml, "tool: a\nexpect: {error: {message: {regex: '(?s)^.*$'}}}\n", "matches every text"]
  - [type.yml, "tool: a\nexpect: {error: {code: {not: '-32603'}}}\n", 'type.yml:2: expect.error.code.not: "-32603" can never match']
  - [post.yml, "tool: a\nupstream: {when: {method: post}}\n", 'post.yml:2: upstream.when.method: "post" can never match']
  - [capital.yml, "tool: a\nobserve: {requests: {not: {contains: {headers: {X-Key: a}}}}}\n", "a header's name is in lower case"]
  - [when.yml, "tool: a\nupstream: [{when: {path: {regex: (}}}]\n", "when.yml:2: upstream[0].when.path.regex: the regex ( is broken"]
  # Captures
  - [idd.yml, "setup: [{tool: a, capture: {id: text}}]\nresource: notes://{idd}\n", "idd.yml:2: resource: nothing captures {idd}; did you mean {id}?"]
  - [spare.yml, "setup: [{tool: a, capture: {id: text}}]\ntool: b\narguments: {a: '{note}'}\n", "spare.yml:3: arguments.a: nothing captures {note}; did you mean {id}?"]
  - [early.yml, "steps:\n  - {tool: a, arguments: {a: '{id}'}}\n  - {tool: b, capture: {id: text}}\n", "early.yml:2: steps[0].arguments.a: {id} is not captured yet"]
  - [at-once.yml, "steps:\n  - together:\n    - {tool: b, capture: {id: text}}\n    - {tool: a, arguments: {a: '{id}'}}\n", "at-once.yml:4: steps[0].together[1].arguments.a: {id} is not captured yet"]
  - [bare.yml, "setup: [{tool: a, capture: {id: text}}]\ntool: b\narguments:\n  a: {id}\n", 'bare.yml:4: arguments.a: YAML reads {id} as a mapping; write "{id}"']
  - [scrach.yml, "tool: a\nenv: {A: '{scrach}/a'}\n", "scrach.yml:2: env.A: {scrach} is not filled in; did you mean {scratch}?"]
  # Parts that are never used
  - [smoek.yml, "tool: a\ntags: [smoek]\n", "smoek.yml:2: tags[0]: no session knows the tag 'smoek'; did you mean 'smoke'?"]
  - [slow.yml, "tool: a\ntags: [Slow]\n", "did you mean 'slow'?"]
  - [outside.yml, "tool: a\neras: [legacy]\noverrides: [{eras: [modern], expect: {}}]\n", "outside.yml:3: overrides[0]: is never used"]
  - [shadowed.yml, "tool: a\noverrides:\n  - {eras: [modern], expect: {}}\n  - {servers: [python], eras: [modern], expect: {}}\n", "shadowed.yml:4: overrides[1]: is never used"]
  - [replaced.yml, "tool: a\nexpect: {text: a}\noverrides: [{eras: [legacy, modern], expect: {}}]\n", "replaced.yml:2: expect: is never used"]
  - [zero.yml, "", "zero.yml:1: the file is empty"]

# Cases that resemble those above, and that both runners take
accepted:
  - {tool: a, arguments: {template: "Hi {name}, {0} {id}", whole: "{name}", filter: {id: null}}, tags: [low, flow, deploy]}
  - {setup: [{tool: a, arguments: {body: "Hi {name}"}, capture: {name: text}}], tool: b, arguments: {a: "{name}", b: "{other}", c: {name: null}}}
  - {steps: [{together: [{tool: a, capture: {id: text}}, {tool: b, expect: {text: {not: "{id}"}}}]}]}
  - {tool: a, expect: {structuredContent: {contains: "", regex: "(", lenght: 1, not: {txet: 1}}}}
  - {tool: a, expect: {texts: 1, elapsed: 1, not: {traceback: {contains: a}, note: 1, ids: 1}}}
  - {tool: a, expect: {text: {regex: .}, content: [{}, {text: {is: string}}]}}
  - {tool: a, expect: {content: [{mimeType: {regex: ".*"}, text: {not: null}}]}}
  - {tool: a, expect: {text: {regex: '^$', not: {regex: '^\d*$'}, subset: {regex: '^(?!.*secret)'}}}}
  - {tool: a, expect: {text: a}, overrides: [{servers: [python], expect: {}}, {eras: [modern], expect: {}}]}
  - {tool: a, env: {A: "${SCRATCH} {scratch} {search}"}}

# Beside a.yml in a folder of cases: [name, content or {link: TARGET}, cases found or what the refusal holds]
discovery:
  - [X.YML, "tool: b", 2]
  - [x.yaml, "tool: b", 2]
  - [.yaml, "tool: b", 2]
  - [x.yml, {link: ../../cases/tree/b.yaml}, 2]
  - [shared, {link: ../../cases/tree}, 3]
  - [x.ymal, "", "x.ymal: looks like a case file"]
  - [x.yml.txt, "", "x.yml.txt: looks like a case file"]
  - ["x.yml ", "", "x.yml : looks like a case file"]
  - [x, "# Saving\n---\n- name: b\n  tool: b", "x: looks like a case file"]
  - [x.jsn, '[{"tool": "b"}]', "x.jsn: looks like a case file"]
  - [loop, {link: .}, "loop: is a link to a folder that holds it"]
  - [up, {link: ..}, "up: is a link to a folder that holds it"]
  - [self.yml, {link: self.yml}, "self.yml: is a broken link"]
  - [gone, {link: nowhere}, "gone: is a broken link"]
  - [README.md, "tool: b", 1]
  - [README, "tool: b", 1]
  - [notes.txt, "Each case has a key like\ntool: b", 1]
  - [prompt.txt, "prompt: Write a poem.", 1]
  - [page.xml, "<tool/>", 1]
  - [calls.jsonl, '{"tool": "b"}', 1]
  - [logo.png, "\0\0\xff", 1]
  - [.x.yml.swp, "tool: b", 1]
  - [.#a.yml, {link: editor-lock}, 1]
  - [a.yml~, "tool: b", 1]
  - ["#a.yml#", "tool: b", 1]
  - [a.yml.orig, "tool: b", 1]
  - [b.yml.disabled, "tool: b", 1]

# A repo whose contract has the tool `echo`: [its settings' file name, what follows a server there, what the refusal holds]
settings:
  - [lockstep.yml, "tools: {echo: {servers: [main]}}\ngenerate: {allow: [echo]}", null]
  - [lockstep.yml, "    env: {A: '{scratch} {sort} {issue} ${PATH}'}", null]
  - [lockstep.yaml, "", "lockstep.yaml: is not read; rename it to lockstep.yml"]
  - [.lockstep.yml, "", "is not read; rename it"]
  - [lokcstep.yml, "", "is not read; rename it"]
  - [lockstep.yml.txt, "", "is not read; rename it"]
  - [lockstep.yml, "    env: {A: '{scrach}/a'}", "lockstep.yml:5: servers.main.env.A: {scrach} is not filled in; did you mean {scratch}?"]
  - [lockstep.yml, "tools: {ehco: {servers: [main]}}", "there is no tool 'ehco'; did you mean 'echo'?"]
  - [lockstep.yml, "generate: {allow: [Echo]}", "there is no tool 'Echo'; did you mean 'echo'?"]
  - [lockstep.yml, "tools: {echo: {servers: [mian]}}", "lockstep.yml:5: tools.echo.servers[0]: 'mian' is not among the servers; did you mean 'main'?"]

# Whether the suites and the Inspector leave a case to `check`, and the case
left_to_check:
  - [false, {tool: a, tags: [smoke], files: {a: b}, setup: [{tool: b}]}]
  - [false, {tool: a, arguments: {as: reader, env: {}, upstream: {}}, expect: {within: 1}}]
  - [true, {tool: a, tags: [smoke, slow]}]
  - [true, {tool: a, env: {A: b}}]
  - [true, {as: reader, steps: [{tool: a}]}]
  - [true, {tool: a, setup: [{tool: b, as: reader}]}]
  - [false, {tool: a, setup: [{tool: b, upstream: {}}]}]
  - [false, {steps: [{tool: a}, {tool: a, upstream: [{status: 503}]}]}]
  - [true, {tool: a, within: 0.5}]
  - [true, {tool: a, interrupt: sigterm}]
  - [false, {tool: a, observe: {effects: 0}}]
  - [true, {tool: a, observe: {log: {contains: a}}}]
  - [true, {steps: [{together: [{tool: a}, {prompt: b}]}]}]

# A contract file's content, the lists of a server, and how they differ
outlines:
  - contract: {tools: [&find {name: find, description: Finds., inputSchema: {required: [q], properties: {q: {type: string, description: Text.}}}}]}
    listed: {tools: [{<<: *find, description: "\n  Finds.\n  "}]}
  - {contract: [*find], listed: {tools: [*find]}}
  - {contract: {result: {tools: [*find]}}, listed: {tools: [*find]}}
  - contract: [*find]
    listed: {tools: [{<<: *find, inputSchema: {required: [text], properties: {text: {type: string}}}}]}
    differences:
      - "tool find: argument q: in the contract, not on the server"
      - "tool find: argument text: on the server, not in the contract"
  - contract: [*find]
    listed: {tools: [{name: find, inputSchema: {properties: {q: {type: [string, "null"]}}}, outputSchema: {properties: {n: {}}}}]}
    differences:
      - 'tool find: description is "Finds." in the contract, "" on the server'
      - "tool find: argument q: required is true in the contract, false on the server"
      - 'tool find: argument q: type is "string" in the contract, "null or string" on the server'
      - 'tool find: argument q: description is "Text." in the contract, "" on the server'
      - "tool find: output field n: on the server, not in the contract"
  - {contract: [*find], listed: {tools: [*find, *find]}, differences: ["tool find: listed twice by the server"]}
  - {contract: [*find], listed: {tools: []}, differences: ["tool find: in the contract, not on the server"]}
  # The tool `elsewhere` is scoped to another server.
  - {contract: [*find, &other {<<: *find, name: elsewhere}], listed: {tools: [*find]}}
  - {contract: [*other], listed: {tools: [*other]}, differences: ["tool elsewhere: on the server, not in the contract"]}
  - {contract: {tools: [{name: find, required: [q], properties: {q: {types: [string]}}}]}, listed: {tools: [*find]}}
  - contract: {tools: [{name: find, required: [q], properties: {q: {types: [integer]}}}]}
    listed: {tools: [*find]}
    differences: ['tool find: argument q: type is "integer" in the contract, "string" on the server']
  - contract:
      - name: respelt
        inputSchema:
          required: [a, b]
          properties:
            a: {type: [string, "null"], description: A.}
            b: {type: string, enum: [x]}
            c: {type: integer}
            d: {type: [object, "null"]}
    listed:
      tools:
        - name: respelt
          inputSchema:
            $ref: "#/$defs/the%20root"
            $defs:
              the root:
                required: [b, a]
                properties:
                  a: {anyOf: [{$ref: "#/$defs/a~1b"}, {type: "null"}]}
                  b: {const: x}
                  c: {allOf: [{type: number}, {type: integer}]}
                  d: {$ref: "#/$defs/loop"}
              a/b: {type: string, description: A.}
              loop: {type: [object, "null"], allOf: [{$ref: "#/$defs/loop"}]}
  - contract: {tools: [], prompts: [{name: p, arguments: [{name: a, required: true}]}], resources: [{uri: "x:1"}]}
    listed: {prompts: [{name: p, arguments: [{name: a}]}], resources: []}
    differences:
      - "prompt p: argument a: required is true in the contract, false on the server"
      - "resource x:1: in the contract, not on the server"
