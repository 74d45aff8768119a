"""Which methods a problem takes, and why.

The first row of a table that applies gives the route. Each method proves its answers, and hands the
problems that it cannot prove to the next. A method is named ``file.function``, in the folder of its
table. Only static facts count, so the same call always gives the same bits.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from .._arrays.libraries import has_float64
from .._engine import Engine
from .._kernels import jacobi

Method = Callable[..., Any]
"""It gives a result and which problems that is certified for. The last gives only the result."""
Option = Literal[
    "weights",
    "where",
    "ridge",
    "rtol",
    "unscaled",
    "refine",
    "coarse",
    "fit",
    "root",
    "r",
    "reduced",
    "complete",
]
"""The caller's, and a mode of QR. Data may also be in a "coarse" dtype, come from a "fit", or need
a "root" for its gradients or error bars."""


class Job(NamedTuple):
    """What a route may depend on."""

    engine: Engine
    rows: int
    columns: int
    sides: int = 1
    options: Collection[Option] = ()

    def has(self, *options: Option) -> bool:
        return any(option in self.options for option in options)

    @property
    def is_empty(self) -> bool:
        return 0 in (self.engine.problems, self.columns, self.sides)

    @property
    def is_wide(self) -> bool:
        return self.rows < self.columns

    @property
    def is_tall(self) -> bool:
        """Whether a kernel takes the rows in blocks."""
        return self.engine.is_tall(self.rows)

    @property
    def is_narrow(self) -> bool:
        """Whether a kernel has room for the columns and one side."""
        return self.engine.suits_columns(self.columns + 1)

    @property
    def is_compiled(self) -> bool:
        return self.is_narrow and self.engine.compiler is not None

    @property
    def is_heavy(self) -> bool:
        """Whether matrix products take longer than calling them does."""
        return (
            not self.engine.on_host or self.engine.problems * self.rows * self.columns**2 >= 2**20
        )


class Route(NamedTuple):
    applies: Callable[[Job], bool]
    methods: tuple[str, ...]
    why: str


def _has_few_equations(job: Job) -> bool:
    fits = job.engine.suits_columns(job.rows + 1) and not job.engine.is_tall(job.columns)
    return job.is_wide and fits and job.sides == 1 and not job.has("weights", "where", "ridge")


def _has_few_sides(job: Job) -> bool:
    # Each further side would lengthen the kernel.
    return job.sides <= 4 and job.engine.suits_columns(job.columns + job.sides)


def _repays_cod(job: Job) -> bool:
    # Its kernel grows with the cube of the columns.
    is_worth_it = job.engine.is_large or (job.columns <= 8 and job.engine.suits_values)
    is_plain = job.sides == 1 and not job.has("ridge", "rtol", "unscaled", "coarse", "fit", "root")
    return job.is_compiled and is_worth_it and is_plain


def _stays_in_the_cache(job: Job) -> bool:
    is_small = not job.is_tall and (job.rows * job.columns <= 4096 or job.sides < 64)
    return job.is_compiled and is_small and not job.has("ridge")


def _suits_bvls(job: Job) -> bool:
    is_plain = job.sides == 1 and not job.has("ridge", "rtol", "unscaled", "fit", "root")
    return job.is_compiled and is_plain and not (job.is_empty or job.is_wide or job.is_tall)


def _suits_cholesky_qr(job: Job) -> bool:
    is_favoured = job.engine.dtype != job.engine.widest_dtype or not job.engine.on_host
    return job.is_heavy and (job.rows >= 1.5 * job.columns or is_favoured)


def _suits_gram_schmidt(job: Job) -> bool:
    return job.is_narrow and (job.engine.beats_lapack or not job.engine.on_host)


def _suits_jacobi(job: Job) -> bool:
    largest = jacobi.LARGEST_COMPILED if job.engine.compiler else jacobi.LARGEST
    is_worth_it = job.engine.beats_lapack or job.columns == 2
    return 2 <= job.columns <= largest and is_worth_it and not job.engine.is_complex


LSTSQ = (
    Route(
        lambda job: job.is_empty or job.has("refine"),
        ("svd.solve",),
        "It is empty, or is to be refined with the inverse that the SVD gives.",
    ),
    Route(
        lambda job: job.is_wide and job.has("rtol", "fit", "root"),
        ("svd.solve",),
        "It is wide, and needs a cutoff or a basis in the space of the columns.",
    ),
    Route(
        _has_few_equations,
        ("lq.solve", "svd.solve"),
        "Its few equations fit in one kernel.",
    ),
    Route(
        lambda job: job.is_wide,
        ("normal_equations.solve_dual", "svd.solve"),
        "The Gram matrix of its rows is the smaller one.",
    ),
    Route(
        _repays_cod,
        ("mgs.solve", "cod.solve", "svd.solve"),
        "Its columns fit in one kernel, and it is large enough to compile one for dependent ones.",
    ),
    Route(_has_few_sides, ("mgs.solve", "svd.solve"), "Its columns and sides fit in one kernel."),
    Route(
        _stays_in_the_cache,
        ("mgs.solve_shared", "svd.solve"),
        "Its columns stay in a kernel's cache while vector lanes run across its sides.",
    ),
    Route(
        lambda job: job.sides >= max(2 * job.columns, 8),
        ("projection.solve", "svd.solve"),
        "Its many sides repay forming Q, and then take one matrix product each.",
    ),
    Route(
        lambda job: True,
        ("normal_equations.solve", "svd.solve"),
        "Its many columns are fastest as matrix products.",
    ),
)

BOUNDED = (
    Route(
        _suits_bvls,
        ("bvls.solve", "bounded.from_the_free_solution"),
        "Its columns, its rows and the search for the active bounds fit in one kernel.",
    ),
    Route(
        lambda job: True,
        ("bounded.from_the_free_solution",),
        "Only the sides that break a bound need a search, each on the R factor that all share.",
    ),
)

QR = (
    Route(
        lambda job: job.has("complete") and job.rows > job.columns,
        ("householder.factor",),
        "Only reflections give the rest of Q.",
    ),
    Route(
        lambda job: job.is_wide and job.is_heavy,
        ("factor.by_leading_square", "householder.factor"),
        "Its first columns make Q, and the others take one matrix product.",
    ),
    Route(lambda job: job.is_wide, ("householder.factor",), "It is wide and small."),
    Route(
        lambda job: _suits_gram_schmidt(job) and not job.is_tall,
        ("gram_schmidt.factor", "householder.factor"),
        "It fits in one kernel.",
    ),
    Route(
        lambda job: job.is_compiled or (_suits_gram_schmidt(job) and job.has("r")),
        ("tsqr.factor", "householder.factor"),
        "Each block of its rows fits in a kernel.",
    ),
    Route(
        _suits_cholesky_qr,
        ("cholesky_qr.factor", "householder.factor"),
        "Matrix products beat reflections, the more so if it is tall or has digits to spare.",
    ),
    Route(lambda job: True, ("householder.factor",), "It is small, or nearly square."),
)

PIVOTED_QR = (
    Route(
        lambda job: job.has("complete") or job.is_empty,
        ("pivoting.in_order",),
        "Q has other columns than those that dividing by R gives.",
    ),
    Route(
        lambda job: job.is_compiled,
        ("pivoting.in_order",),
        "Kernels give its Gram matrix, pick its columns and factor them.",
    ),
    Route(
        lambda job: job.rows >= 1.5 * job.columns,
        ("pivoting.by_cholesky_qr", "pivoting.in_order"),
        "The Gram matrix gives the order and R at once.",
    ),
    Route(lambda job: True, ("pivoting.in_order",), "It is nearly square."),
)

TLS = (
    Route(
        _suits_jacobi,
        ("jacobi.decompose", "principal.by_svd"),
        "A few rotations in the fit's own kernel give all the singular vectors.",
    ),
    Route(
        lambda job: (
            not jacobi.LARGEST < job.columns < job.rows
            or job.engine.is_complex
            or not has_float64(job.engine.xp, job.engine.device)
        ),
        ("principal.by_svd",),
        "It is small or wide, or has no real float64 to square its condition number in.",
    ),
    Route(
        lambda job: job.is_compiled,
        ("principal.by_power_method", "principal.by_svd"),
        "A kernel gives its R factor, and only one singular vector is wanted.",
    ),
    Route(
        lambda job: True,
        ("principal.by_covariance", "principal.by_svd"),
        "Its many columns are fastest as matrix products.",
    ),
)

STREAMING = (
    Route(
        lambda job: job.is_empty or job.is_wide or not _has_few_sides(job),
        ("condense.by_householder",),
        "No kernel has room for it.",
    ),
    Route(
        lambda job: job.is_compiled,
        ("condense.by_mgs", "condense.by_mgs_twice", "condense.by_householder"),
        "Each block of its rows fits in a kernel.",
    ),
    Route(
        lambda job: True,
        ("condense.by_mgs", "condense.by_householder"),
        "Without a compiler, a second pass is no faster than LAPACK.",
    ),
)


def choose(table: Sequence[Route], job: Job) -> tuple[str, ...]:
    """The names of the methods of the first route that applies."""
    return next(route.methods for route in table if route.applies(job))


def by_name(*methods: Method) -> Mapping[str, Method]:
    """The methods, under the names that the tables give them."""
    return {f"{each.__module__.rpartition('.')[2]}.{each.__name__}": each for each in methods}


def in_turn(engine: Engine, methods: Sequence[Method], *arguments: Any) -> Any:
    """Run each method on the problems that those before it left."""
    first, *rest = methods
    if not rest:
        return first(engine, *arguments)
    result, certified = first(engine, *arguments)
    return engine.redo_unless(certified, result, in_turn, rest, *arguments)
