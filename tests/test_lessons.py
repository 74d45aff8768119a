"""The examples that teach show what they claim to."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest

import lsq_xp as lx

from .support.figures import no_figures_left

pytestmark = pytest.mark.usefixtures(no_figures_left.__name__)
EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    with lx.options(fuse="never"):
        names = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")
    return names


def test_three_ways_to_fit(capsys):
    run("three_ways_to_fit")
    slopes = re.findall(r"(?:squares|RANSAC) +([\d.]+)", capsys.readouterr().out)
    flattened, total, dragged, robust = map(float, slopes)
    assert flattened < 3 < 3.5 < total < 4.5
    assert dragged < 1.5 < 1.9 < robust < 2.1


def test_gram_schmidt():
    names = run("gram_schmidt")
    decades = np.log10(names["conditions"][2:8])
    for method, power in {"cgs": 2, "mgs": 1, "cgs2": 0, "householder": 0}.items():
        slope, _ = np.polyfit(decades, np.log10(names["losses"][method][2:8]), 1)
        assert slope == pytest.approx(power, abs=0.35)


def test_diabetes():
    errors = run("diabetes")["errors"]
    assert errors["all ten features"] < errors["line"] < errors["parabola"]
    assert errors["line"] < errors["exponential"]


def test_normals():
    assert np.median(run("normals")["degrees"]) < 3


def test_every_choice_in_the_notebook_is_drawn():
    notebook, names = nbformat.read(EXAMPLES / "explore.ipynb", as_version=4), {}
    nbformat.validate(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            assert not cell.outputs
            exec(cell.source, names)
    *menus, _ = names["menus"].children
    assert [menu.description for menu in menus] == ["data", "model", "method"]
    for menu in menus:
        first, *others = menu.options
        for choice in *others, first:
            plt.close("all")
            with lx.options(fuse="never"):
                menu.value = choice
            # The widget only logs an exception, so the last panel has to show that there was none.
            assert f"{menu.description.title()}: {choice}." in plt.gcf().get_suptitle()
            assert plt.gcf().axes[-1].patches
