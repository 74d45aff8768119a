"""Add rows to a triangular factor by plane rotations (column form)."""

from collections.abc import Sequence

from . import Namespace, Value


def fold_in(xp: Namespace, r: Sequence[list[Value]], row: Sequence[Value]) -> list[list[Value]]:
    """The factor of `r` and one more row, of which only the last entries need be given."""
    width = len(r[0])
    folded, extra = list(r), [0.0] * (width - len(row)) + list(row)
    tiny = float(xp.finfo(r[0][0].dtype).smallest_normal)
    for j in range(width - len(row), len(r)):
        square = r[j][j] * r[j][j] + extra[j] * extra[j]
        length, vanishes = xp.sqrt(square), square < tiny
        reciprocal = xp.where(vanishes, 0.0, 1.0 / length)
        cosine, sine = xp.where(vanishes, 1.0, r[j][j] * reciprocal), extra[j] * reciprocal
        pairs = list(zip(r[j][j + 1 :], extra[j + 1 :], strict=True))
        folded[j] = [*r[j][:j], length, *(cosine * x + sine * y for x, y in pairs)]
        extra[j + 1 :] = [cosine * y - sine * x for x, y in pairs]
    return folded
