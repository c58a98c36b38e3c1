"""A hook of MkDocs. A link to a file outside docs/ works in the repository, and the site shows its path instead."""

import logging
import re
from pathlib import Path
from typing import Any


def on_page_markdown(markdown: str, page: Any, config: Any, **_: Any) -> str:
    docs = Path(config.docs_dir)

    def unlinked(link: re.Match[str]) -> str:
        target = (Path(page.file.abs_src_path).parent / link[2]).resolve()
        if target.is_relative_to(docs):
            return link[0]
        if not target.exists():
            logging.getLogger("mkdocs").warning("%s links to %s, which does not exist", page.file.src_uri, link[2])
        path = target.relative_to(docs.parent).as_posix()
        return link[1] if path in link[1] else f"{link[1]} (`{path}`)"

    return re.sub(r"\[([^\[\]]+)\]\((\.\./[^)#]+)[^)]*\)", unlinked, markdown)
