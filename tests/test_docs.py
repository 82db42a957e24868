"""The manual's examples, run as written on the files of `ivfkit demo --examples`."""

import re
import shlex
from functools import cache
from pathlib import Path

import pytest
from typer.main import get_command

import ivfkit
from ivfkit.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = {str(p.relative_to(ROOT)): p for p in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}
CODE_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.M | re.S)

SERVER = "starts or needs a server, which tests/web and tests/federation run"
# The reason not to run a step, by page and by a pattern in its text. Its options must still parse.
SKIPPED_STEPS = {
    "README.md": {
        "python3 -m venv|^\\.(venv|uv)/bin/": ".ci/run installs, tests and runs the demonstration",
        "--serve": SERVER,
        "--examples|cd ivfkit-demo": "makes the directory that all of these run in",
    },
    "docs/administrator.md": {"ivfkit serve": SERVER, "getpass": "asks for a password"},
    "docs/api.md": {"api": SERVER},
    "docs/archives.md": {".": "needs an archive or a cluster, as tests/batch has"},
    "docs/methods/agreement.md": {".": "reads public data, as tests/api/test_agreement.py does"},
    "docs/ranking.md": {"films/": "needs recordings of many patients with their outcomes"},
    "docs/records.md": {"/mnt/safe": "writes to a second disk; tests/clinic backs up and restores"},
    "docs/training-a-grader.md": {
        "pip install": "installs PyTorch",
    },
    "docs/training.md": {"uk.ivfkit": "needs the HFEA register, which tests/api reads"},
    "docs/workbench.md": {"--serve": SERVER},
}
# Options added to keep training short.
SPEED_OPTIONS = {
    "train grader": "--method ann-ga --population 8 --generations 1",
    "train segmenter": "--steps 4",
}


def iterate_steps(page):
    """Yield `(kind, text)` for each Python block of `page`, and each command of a shell block."""
    for _, language, text in CODE_BLOCK.findall(PAGES[page].read_text()):
        if language == "python":
            yield "python", text
        elif language in ("sh", "console"):
            for line in re.split(r"\n|&&", text.replace("\\\n", " ")):
                if shlex.split(line, comments=True):
                    yield "shell", line.strip()


@cache
def get_root_command():
    return get_command(app)


def find_missing_parameters(arguments):
    """Return the required parameters that `arguments` lack. Raise on an unknown name."""
    command, arguments = get_root_command(), arguments[1:]
    while hasattr(command, "commands") and arguments and not arguments[0].startswith("-"):
        command = command.commands[arguments.pop(0)]
    parsed, _, _ = command.make_parser(command.context_class(command)).parse_args(arguments)
    return [p.name for p in command.params if p.required and parsed.get(p.name) is None]


@pytest.mark.parametrize("page", sorted(page for page in PAGES if any(iterate_steps(page))))
@pytest.mark.usefixtures("examples")
def test_page_examples_run_in_order(page, cli):
    namespace, unused = {"ivfkit": ivfkit}, set(SKIPPED_STEPS.get(page, ()))
    for kind, text in iterate_steps(page):
        matched = {pattern for pattern in SKIPPED_STEPS.get(page, ()) if re.search(pattern, text)}
        unused -= matched
        if kind == "python":
            code = compile(text, page, "exec")
            if not matched:
                exec(code, namespace)
            continue
        arguments = shlex.split(text, comments=True)
        if arguments[0].endswith("ivfkit"):
            assert find_missing_parameters(arguments) == [], text
        if not matched:
            assert arguments[0] == "ivfkit", f"{text} is not in SKIPPED_STEPS"
            result = cli(*arguments[1:], *SPEED_OPTIONS.get(" ".join(arguments[1:3]), "").split())
            assert result.status == 0, f"{text}\n{result.err}"
    assert not unused


@pytest.mark.parametrize("page", sorted(PAGES))
def test_inline_commands_parse_and_links_resolve(page):
    text = CODE_BLOCK.sub("", PAGES[page].read_text())
    for command in re.findall(r"`(ivfkit [a-z][^`]*)`", text):
        find_missing_parameters(shlex.split(re.sub(r"( --[\w-]+)$", r"\1 VALUE", command)))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
