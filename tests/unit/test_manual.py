"""The manual's links lead somewhere, and the messages that it quotes are the product's."""

import re
from pathlib import Path

from transfer.safety.reasons import Code

ROOT = Path(__file__).parents[2]
TROUBLESHOOTING = ROOT / "docs/troubleshooting.md"


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_and_anchor_resolves():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    ]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_troubleshooting_has_a_section_for_each_refusal_code():
    refusals = TROUBLESHOOTING.read_text().split("\n## Refusals\n")[1].split("\n## ")[0]
    assert re.findall(r"^### (.*)", refusals, flags=re.M) == sorted(Code)


def test_each_message_that_troubleshooting_quotes_is_in_the_source():
    files = [*(ROOT / "transfer").rglob("*.py"), *(ROOT / "trackingdb").rglob("*.py")]
    # A long message is written as adjacent string literals, which are joined here.
    sources = [re.sub(r"""["']\n\s*f?["']""", "", file.read_text()) for file in files]
    first_cells = re.findall(r"^\| (`.*?) \|", TROUBLESHOOTING.read_text(), flags=re.M)
    messages = [message for cell in first_cells for message in re.findall(r"`(.*?)`", cell)]

    def is_in_source(message: str) -> bool:
        pattern = re.compile(".*".join(map(re.escape, message.strip(". ").split("..."))))
        return any(pattern.search(source) for source in sources)

    assert messages
    assert [message for message in messages if not is_in_source(message)] == []
