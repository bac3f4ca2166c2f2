"""Downloads pretrained models from Hugging Face, for the parity tests and the benchmarks."""

import os
from pathlib import Path

MAX_TIMEOUT_SECONDS = 86_400


def download_model(repository: str, file_name: str) -> Path:
    """Raises OSError if the file is neither cached nor reachable."""
    # The client reads its timeouts when it is imported, and passes them to epoll, which overflows at 25 days.
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if int(os.environ.get(name) or 0) > MAX_TIMEOUT_SECONDS:
            os.environ[name] = str(MAX_TIMEOUT_SECONDS)
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(repository, file_name))
