# The repo's root is an instance of this template, and generated files are cut from it.
# See docs/explanations/architecture.md.

# Older versions read all lines of an `_exclude` entry as one pattern, so their updates overwrite the owner's files.
_min_copier_version: "9.18.0"
_subdirectory: template/repo

# Root files pass through Jinja, so its delimiters must be ones that workflows, shell and code never use.
_envops:
  variable_start_string: "{="
  variable_end_string: "=}"
  comment_start_string: "{#!"
  comment_end_string: "!#}"
  keep_trailing_newline: true
  undefined: jinja2.StrictUndefined

_external_data:
  previous: "{= _copier_conf.answers_file =}"

_exclude:
  - "{% include 'template/ownership.jinja' %}"

_message_after_copy: |
  {= project_name =} is ready. In its folder, run the gate before you commit:

      bash test.sh

_message_after_update: |
  Run `bash test.sh` before you commit. It builds the new gate, which goes into vendor/ if your CI cannot fetch it.
  It names any conflict, on which Copier exits 0 too, and any file that you had edited and this update removed.
  If you added a language or changed to remote, finish with the steps in `bash test.sh manual updating`.

# Never asked. Copier ends in a traceback when a validator refuses what `--data` gave. The one error of a template that it
# prints as a plain line is an undefined value, so this looks up the refusal as an attribute, before any validator runs.
given_answers_checked:
  type: str
  when: false
  default: >-
    {% from 'template/answers.jinja' import check_given with context %}
    {% set refusal = check_given(_copier_conf.data).split() | join(' ') %}
    {= none[refusal] if refusal else '' =}

example:
  type: str
  help: What the server starts with
  choices:
    "bookmarks: a worked example with a store, to learn from": bookmarks
    "minimal: one small tool and its case, to build on": minimal
    "api: a small wrapper of an HTTP API, with its OpenAPI file and recorded cases": api
  default: bookmarks

project_name:
  type: str
  help: The server's name (its package is named after it)
  default: "{= 'bookmarks' if example == 'bookmarks' else 'my-server' =}"
  validator: >-
    {% from 'template/answers.jinja' import check_name with context %}{= check_name(project_name) =}

languages:
  type: str
  help: Languages of the example server
  multiselect: true
  choices: [python, typescript]
  default: [python, typescript]
  validator: "{% if not languages %}Choose at least one of python and typescript.{% endif %}"

deployment:
  type: str
  help: Where the server will run
  choices:
    "local: a host starts it on stdio": local
    "remote: also Streamable HTTP, auth and an upstream service": remote
  default: local

# The next answers are only the first values in the owner's files. They are asked while lockstep.yml is absent, and are not
# recorded in the answers file.
eras:
  type: str
  help: Protocol eras to test (legacy is the 2025 handshake; modern is 2026-07-28)
  multiselect: true
  choices: [legacy, modern]
  default: [legacy, modern]
  when: &first_copy "{= not (_copier_conf.dst_path / 'lockstep.yml') | string | replace('[', '[[]') | fileglob =}"
  validator: "{% if not eras %}Choose at least one of legacy and modern.{% endif %}"

python_versions:
  type: yaml
  help: Python versions to test on, with commas between them
  default: 3.10, 3.14
  when: *first_copy
  validator: >-
    {% from 'template/answers.jinja' import check_pythons %}{= check_pythons(python_versions) =}

node_versions:
  type: yaml
  help: Node versions to test on, with commas between them
  default: 22.19.0, 24
  when: *first_copy
  validator: >-
    {% from 'template/answers.jinja' import check_nodes %}{= check_nodes(node_versions) =}

license:
  type: str
  help: The server's licence, as an SPDX id such as MIT or Apache-2.0, or `none` to grant no rights
  # A language that is added later gets no licence that the owner has not chosen.
  default: "{= 'none' if (_copier_conf.dst_path / 'lockstep.yml') | string | replace('[', '[[]') | fileglob else 'MIT' =}"
  when: *first_copy
  validator: >-
    {% from 'template/answers.jinja' import check_license %}{= check_license(license) =}

github_repository:
  type: str
  help: Where the repo will be on GitHub, as OWNER/NAME in the letter case that GitHub shows, for the packages and the MCP registry. It may stay empty
  default: ""
  when: *first_copy
  validator: >-
    {% from 'template/answers.jinja' import check_repository %}{= check_repository(github_repository) =}

# Computed, never asked.
files:
  type: json
  when: false
  default: "{% include 'template/files.jinja' %}"
