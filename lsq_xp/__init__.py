"""Batched QR, least squares, total least squares and RANSAC, for any Array API library."""

from ._about import __version__, show_config
from ._arrays.batches import pad, take
from ._arrays.options import options
from ._arrays.status import FitError, Status
from ._fitting.fit import FitResult, fit
from ._fitting.ransac import RansacResult, ransac
from ._fitting.ransac_many import RansacManyResult, ransac_many
from ._linalg.incremental import IncrementalLstsq
from ._linalg.lstsq import LstsqResult, lstsq
from ._linalg.qr import PivotedQRResult, QRResult, pivoted_qr, qr
from ._linalg.substitution import solve_triangular
from ._linalg.tls import TlsResult, tls
from ._models.affine import Affine
from ._models.exponential import Exponential
from ._models.homography import Homography
from ._models.line import Line
from ._models.linear import Linear
from ._models.model import Model
from ._models.plane import Plane
from ._models.polynomial import Polynomial
from ._models.protocol import Input
from ._models.rigid import Rigid
from ._models.sphere import Circle, Sphere
from ._models.york import York

__all__ = [
    "Affine",
    "Circle",
    "Exponential",
    "FitError",
    "FitResult",
    "Homography",
    "IncrementalLstsq",
    "Input",
    "Line",
    "Linear",
    "LstsqResult",
    "Model",
    "PivotedQRResult",
    "Plane",
    "Polynomial",
    "QRResult",
    "RansacManyResult",
    "RansacResult",
    "Rigid",
    "Sphere",
    "Status",
    "TlsResult",
    "York",
    "__version__",
    "fit",
    "lstsq",
    "options",
    "pad",
    "pivoted_qr",
    "qr",
    "ransac",
    "ransac_many",
    "show_config",
    "solve_triangular",
    "take",
    "tls",
]


def __getattr__(name: str) -> object:
    """The modules that need an extra are imported at their first use."""
    if name in ("plot", "sklearn"):
        from importlib import import_module

        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
