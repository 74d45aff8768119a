"""Teach a small network, through a plane fit, to give outliers little weight.

It is never told which points are outliers. Its only loss is the error of the fitted normal.
"""

import torch
from torch import nn

import lsq_xp as lx

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)


def make_clouds(count, rows=64):
    """Tilted patches of ground, with a third of the points on plants, and their normals."""
    xy, slopes = 2 * torch.rand(count, rows, 2) - 1, 0.6 * torch.rand(count, 2, 1) - 0.3
    plants = (torch.rand(count, rows, 1) < 1 / 3) * torch.rand(count, rows, 1)
    z = xy @ slopes + plants + 0.01 * torch.randn(count, rows, 1)
    normals = torch.cat([-slopes[..., 0], torch.ones(count, 1)], dim=1)
    return torch.cat([xy, z], dim=2).to(device), nn.functional.normalize(normals).to(device)


GROUND = lx.Plane(axis=(0, 0, 1))
network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1), nn.Sigmoid()).to(device)


def fit_ground(points, rounds):
    """Each round weighs the points by their height above the last round's plane."""
    fitted = lx.fit(GROUND, points)
    for _ in range(rounds):
        heights = fitted.params.residuals(points)[..., None]
        fitted = lx.fit(GROUND, points, weights=network(10 * heights)[..., 0])
    return fitted


def mean_error(fitted, normals):
    """In degrees, over the problems that have an answer."""
    return (fitted.params.normal - normals)[fitted.ok].norm(dim=1).mean().rad2deg()


optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
for step in range(151):
    points, normals = make_clouds(64)
    loss = mean_error(fit_ground(points, rounds=3), normals)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 50 == 0:
        print(f"step {step:3}: {loss.item():.2f} degrees")

points, normals = make_clouds(200)
with torch.no_grad():
    print("\nError of the normal on new clouds, in degrees")
    print(f"  unweighted       {mean_error(fit_ground(points, rounds=0), normals):.2f}")
    print(f"  learned weights  {mean_error(fit_ground(points, rounds=3), normals):.2f}")
