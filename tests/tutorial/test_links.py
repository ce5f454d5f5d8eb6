"""Every link between the manual's pages leads to a file, and to a heading if it names one."""
import os
import re
from pathlib import Path

import pytest

SOURCE = Path(os.environ["TEST_SOURCE_DIR"])
PAGES = sorted([*SOURCE.glob("*.md"), *SOURCE.glob("docs/**/*.md")])


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(SOURCE)))
def test_links(page):
    for name, anchor in re.findall(r"\[[^]]*\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), name


def test_pages_that_the_source_names_exist():
    files = [SOURCE / "dev", *SOURCE.glob("src/**/*.?pp"), *SOURCE.glob("include/**/*.hpp"), *SOURCE.glob("examples/*")]
    for file in files:
        for name in re.findall(r"docs/[\w/-]+\.md", file.read_text()):
            assert (SOURCE / name).exists(), file
