"""The example that needs xarray and Dask."""

import re
import runpy
from pathlib import Path

import lsq_xp as lx


def test_pixel_trends(capsys):
    with lx.options(fuse="never"):
        runpy.run_path(Path(__file__).parents[1] / "examples" / "pixel_trends.py")
    printed = capsys.readouterr().out
    assert "100% Completed" in printed
    assert "pixels TOO_FEW_POINTS" in printed
    assert 94 < float(re.search(r"([\d.]+)% of the fits", printed)[1]) < 96
