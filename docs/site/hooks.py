"""Replaces MkDocs' search, which cannot load its index from disk and reads `--watch` as an operator."""

import json
import shutil
from pathlib import Path


def on_post_build(config):
    folder = Path(config.site_dir, "search")
    sections = json.loads((folder / "search_index.json").read_text("utf-8"))["docs"]
    script = Path(__file__).with_name("search.js").read_text("utf-8")
    shutil.rmtree(folder)
    folder.mkdir()
    (folder / "main.js").write_text(
        f"const sections = {json.dumps([each for each in sections if '#' in each['location']])};\n{script}",
        "utf-8",
    )
