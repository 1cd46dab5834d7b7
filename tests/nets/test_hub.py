import selectors
import socket

import huggingface_hub
import pytest
from huggingface_hub import constants

from tfcomp.nets.backbones.hub import HubModel


@pytest.mark.parametrize("seconds", [30, 1_500_000_000])
def test_any_timeout_of_a_mirror_can_be_waited_for(seconds, monkeypatch, tmp_path):
    def download(repository, allow_patterns, local_files_only=False):
        if local_files_only:
            raise FileNotFoundError(repository)
        ours, theirs = socket.socketpair()
        with ours, theirs, selectors.DefaultSelector() as selector:
            selector.register(ours, selectors.EVENT_WRITE)
            selector.select(constants.HF_HUB_ETAG_TIMEOUT)
        return tmp_path

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", seconds)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert HubModel(f"hf://mirror/after-{seconds}").fetch() == tmp_path
    assert min(seconds, 3600) <= constants.HF_HUB_ETAG_TIMEOUT <= seconds
