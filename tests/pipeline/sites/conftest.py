import pytest


@pytest.fixture(autouse=True)
def repeatable_site_noise(monkeypatch):
    from network import seeded_noise

    seeded_noise(monkeypatch)


@pytest.fixture
def three(tmp_path):
    from network import Network

    return Network(tmp_path)


@pytest.fixture
def four(tmp_path):
    from network import Network

    return Network(tmp_path, 4)
