"""Every example in the manual runs: each page from top to bottom, in one namespace and one empty folder.

A `python` block is executed. In an `sh` block each `krl` line is run, and may end with `> FILE`. A block that opens
as `toml title="rig.toml"` is saved under that name. Other blocks, such as `console`, are only read.
"""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(?P<indent> *)```(?P<language>\w*)(?P<info>[^\n]*)\n(?P<body>.*?)^ *```$", re.M | re.S)


def run_page(page, run_krl):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        body = re.sub(f"(?m)^{block['indent']}", "", block["body"])
        if title := re.search(r'title="(.+?)"', block["info"]):
            Path(title[1]).write_text(body, encoding="utf-8")
        elif block["language"] == "python":
            # Blank lines make a traceback give the line in the page.
            exec(compile("\n" * text.count("\n", 0, block.start("body")) + body, page, "exec"), namespace)
        elif block["language"] == "sh":
            for line in re.findall(r"(?m)^krl\b.*", body.replace("\\\n", " ")):
                run_line(line, run_krl)


def run_line(line, run_krl):
    words = shlex.split(line, comments=True)[1:]
    redirected = words[-2:-1] == [">"]
    result = run_krl(*(words[:-2] if redirected else words))
    assert result.code == 0, f"{line}\n{result.err}"
    if redirected:
        Path(words[-1]).write_text(result.out, encoding="utf-8")


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KRL_DATA", raising=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, run_krl):
    run_page(page, run_krl)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[[^\]]+\]\(docs/([\w/-]+\.md)\) \|", PAGES[0].read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(page.relative_to(ROOT / "docs").as_posix() for page in PAGES[1:])


def test_blocks_share_their_folder_in_order_and_a_broken_one_fails(tmp_path, run_krl):
    page = tmp_path / "page.md"
    page.write_text(
        '```toml title="a.toml"\nk = 1\n```\n```sh\nmake demo\nkrl \\\n  --version > b.txt  # why\n```\n'
        "```console\nkrl nonsense\n```\n1. Then:\n   ```python\n   a = open('a.toml').read()\n   ```\n"
        "```python\nraise KeyError(a + open('b.txt').read())\n```\n"
    )
    with pytest.raises(KeyError, match=r"k = 1\\nkrl \d"):
        run_page(page, run_krl)
    page.write_text("```sh\nkrl nonsense\n```\n")
    with pytest.raises(AssertionError, match="No such command"):
        run_page(page, run_krl)
