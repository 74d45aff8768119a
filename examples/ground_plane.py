"""Find the plane that holds the most points of a scan."""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import lsq_xp as lx


def read_points(args):
    suffix = args.file.suffix.lower()
    if suffix == ".npy":
        return np.load(args.file)
    if suffix == ".npz":
        with np.load(args.file) as archive:
            key = archive.files[0] if len(archive) == 1 else args.key
            if key not in archive:
                raise ValueError(f"it has no array {key!r}; pass --key with one of {archive.files}")
            return archive[key]
    try:
        return read_table(args)
    except (ValueError, csv.Error) as error:
        advice = (
            "Pass UTF-8 text with decimal points, --skip for the lines above the table, and "
            "--delimiter if the separator was mistaken."
        )
        raise ValueError(f"{error}\n{advice}") from error


def read_table(args):
    table = pd.read_csv(
        args.file,
        sep=args.delimiter,
        engine="python",
        header=None,
        dtype=str,
        skiprows=args.skip,
        skipinitialspace=True,
        encoding="utf-8-sig",
    ).dropna(how="all")
    if pd.to_numeric(table.head(1).stack().dropna()[:3], errors="coerce").notna().all():
        if args.columns:
            raise ValueError("it has no header; leave out --columns")
        return table.iloc[:, :3].to_numpy(float)
    # NumPy starts a header with "# ", and CloudCompare with "//".
    names = [name.strip("#/ ").lower() for name in table.iloc[0].fillna("") if name != "#"]
    wanted = [name.lower() for name in args.columns or "xyz"]
    if any(names.count(name) != 1 for name in wanted):
        raise ValueError(f"its header is {names}; pass --columns with the names of x, y and z")
    return table.iloc[1:, [names.index(name) for name in wanted]].to_numpy(float)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "file",
        type=Path,
        help=".npy, .npz or text, with x, y and z first in each row unless a header names them",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        default=0.02,
        help="an inlier's greatest distance, in the file's units (default: %(default)s)",
    )
    parser.add_argument(
        "--key", default="points", help="the array of an .npz (default: %(default)s)"
    )
    parser.add_argument(
        "--columns", nargs=3, metavar=("X", "Y", "Z"), help="their names in a text file's header"
    )
    parser.add_argument("--delimiter", help="between a text file's columns (default: detected)")
    parser.add_argument("--skip", type=int, default=0, help="lines above the table and its header")
    args = parser.parse_args()

    try:
        points = read_points(args)
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"cannot read {args.file}: {error}")
    if points.ndim < 2 or points.shape[-1] < 3:
        parser.error(f"{args.file} has shape {points.shape}; it needs x, y and z in each row")
    # A depth camera's scan is a grid, with NaN where nothing was seen.
    points = points[..., :3].reshape(-1, 3)

    found = lx.ransac(lx.Plane(), points, threshold=args.threshold, nan_policy="omit")
    if np.isfinite(found.rss):
        print("normal ", *(f"{value:.6f}" for value in found.params.normal))
        print(f"offset  {found.params.offset:.6f}")
        print("through", *(f"{value:.6f}" for value in found.params.centroid))
        print(f"inliers {found.n_inliers} of {len(points)}, within {args.threshold}")
    try:
        found.check()
    except lx.FitError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
