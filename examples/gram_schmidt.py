"""How far Q is from orthogonal, against the condition number of A, for four ways to get A = QR.

Gram-Schmidt takes from each column its parts along the earlier ones. When columns are nearly
parallel, what is left is mostly rounding, and points in no particular direction. The classical
form measures all those parts on the original column, and loses about eps * cond**2. The modified
form measures each on what is left so far, and loses eps * cond. A second pass mends that.
"""

import matplotlib.pyplot as plt
import numpy as np

import lsq_xp as lx

METHODS = {
    "cgs": "classical Gram-Schmidt",
    "mgs": "modified Gram-Schmidt",
    "cgs2": "classical, twice",
    "householder": "Householder",
}
ROWS, COLUMNS, REPEATS = 40, 8, 9

# Random orthonormal factors, around singular values that fall from 1 to 1 / cond.
rng = np.random.default_rng(0)
conditions = np.logspace(0, 14, 15)
left = lx.qr(rng.normal(size=(REPEATS, 1, ROWS, COLUMNS))).Q
right = lx.qr(rng.normal(size=(REPEATS, 1, COLUMNS, COLUMNS))).Q
singular_values = conditions[:, None, None] ** -np.linspace(0, 1, COLUMNS)
a = (left * singular_values) @ right

figure, ax = plt.subplots(layout="constrained")
losses = {}
print("At cond = 1e6            |Q'Q - I|  |QR - A|")
for method, name in METHODS.items():
    q, r = lx.qr(a, method=method)
    losses[method], errors = (
        np.median(np.linalg.matrix_norm(difference, ord=2), axis=0)
        for difference in (q.mT @ q - np.eye(COLUMNS), q @ r - a)
    )
    ax.loglog(conditions, losses[method], "o-", markersize=4, label=name)
    print(f"{name:24}{losses[method][6]:10.0e}{errors[6]:10.0e}")
print("Every method gives A back, so that check alone proves nothing about Q.")

eps = np.finfo(float).eps
ax.loglog(conditions, eps * conditions**2, "--", color="0.5", linewidth=1, label="ε cond²")
ax.loglog(conditions, eps * conditions, ":", color="0.5", linewidth=1, label="ε cond")
ax.set(xlabel="condition number of A", ylabel=r"$\Vert Q^T Q - I \Vert$", ylim=(1e-17, 100))
ax.set_title("Loss of orthogonality")
ax.legend(fontsize="small")
figure.savefig("gram_schmidt.png")
print("Saved gram_schmidt.png.")
