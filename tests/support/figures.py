"""A fixture for the tests that draw."""

import matplotlib.pyplot as plt
import pytest


@pytest.fixture
def no_figures_left(tmp_path, monkeypatch):
    """Draw off screen, and save into a temporary folder."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    plt.close("all")
    yield
    plt.close("all")
