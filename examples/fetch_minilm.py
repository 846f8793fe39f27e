"""Downloads all-MiniLM-L6-v2 and its tokenizer for embed.json. Needs huggingface_hub.

Usage: fetch_minilm.py FOLDER
"""

# mypy: disable-error-code="import-not-found"
import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = {"onnx/model.onnx": "minilm.onnx", "tokenizer.json": "minilm-tokenizer.json"}


def main(folder: str) -> None:
    for remote, local in FILES.items():
        shutil.copyfile(hf_hub_download(REPOSITORY, remote), Path(folder, local))


if __name__ == "__main__":
    main(*sys.argv[1:])
