"""Linear algebra on matrices of a few rows, for compiled code.

Plain loops are used throughout. Numba takes seconds to compile one `@`, `np.linalg` call or slice
assignment, and at this size they also run more slowly.
"""

import math

import numpy as np

from lidar_detection_py.compute.jit import jit

Vector = tuple[float, float, float]


@jit(short_loops=True)
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@jit(short_loops=True)
def zeros(rows: int, columns: int) -> np.ndarray:
    return np.zeros((rows, columns))


@jit(short_loops=True)
def symmetric(triangle: np.ndarray, size: int) -> np.ndarray:
    """Return the matrix whose upper triangle is given, row by row."""
    matrix = zeros(size, size)
    k = 0
    for a in range(size):
        for b in range(a, size):
            matrix[a, b] = matrix[b, a] = triangle[k]
            k += 1
    return matrix


@jit(short_loops=True)
def congruent(A: np.ndarray, M: np.ndarray) -> np.ndarray:
    """Return A M Aᵀ, which is the covariance of A x if M is that of x."""
    rows, size = A.shape
    result = zeros(rows, rows)
    for a in range(rows):
        for j in range(size):
            entry = 0.0  # of A M
            for i in range(size):
                entry += A[a, i] * M[i, j]
            for b in range(rows):
                result[a, b] += entry * A[b, j]
    return result


@jit(short_loops=True)
def invert(matrix: np.ndarray) -> bool:
    """Invert a symmetric matrix in place. Return whether it is positive definite."""
    size = len(matrix)
    is_positive = True
    for k in range(size):
        is_positive &= matrix[k, k] > 0
        pivot = 1 / max(matrix[k, k], 1e-300)
        matrix[k, k] = 1
        for b in range(size):
            matrix[k, b] *= pivot
        for a in range(size):
            if a != k:
                factor = matrix[a, k]
                matrix[a, k] = 0
                for b in range(size):
                    matrix[a, b] -= factor * matrix[k, b]
    return is_positive


@jit(short_loops=True)
def diagonalize(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Solve A v = λ B v, for a symmetric A and a positive definite B. Both are overwritten.

    Return the eigenvectors as rows, scaled so that vᵀ B v = 1. A's diagonal holds each one's λ.
    """
    size = len(A)
    vectors = zeros(size, size)
    for k in range(size):
        vectors[k, k] = 1

    # Gaussian elimination turns B into the identity.
    for p in range(size):
        scale = 1 / math.sqrt(max(B[p, p], 1e-300))
        _mix(A, B, vectors, p, p, (scale, 0.0, scale, 0.0))
        for q in range(p + 1, size):
            _mix(A, B, vectors, p, q, (1.0, 0.0, -B[p, q], 1.0))

    # Jacobi's rotations keep it so, and turn A diagonal.
    for _ in range(12):
        is_diagonal = True
        for p in range(size):
            for q in range(p + 1, size):
                if abs(A[p, q]) > 1e-9 * (abs(A[p, p]) + abs(A[q, q])):
                    is_diagonal = False
                    angle = math.atan(2 * A[p, q] / (A[q, q] - A[p, p])) / 2
                    cosine, sine = math.cos(angle), math.sin(angle)
                    _mix(A, B, vectors, p, q, (cosine, -sine, sine, cosine))
        if is_diagonal:
            break
    return vectors


@jit(short_loops=True)
def _mix(
    A: np.ndarray, B: np.ndarray, basis: np.ndarray, p: int, q: int, by: tuple[float, ...]
) -> None:
    """Replace two basis vectors by their 2 x 2 combination, and express A and B in the result."""
    pp, pq, qp, qq = by
    for M in (A, B, basis):
        for k in range(len(M)):
            M[p, k], M[q, k] = pp * M[p, k] + pq * M[q, k], qp * M[p, k] + qq * M[q, k]
    for M in (A, B):
        for k in range(len(M)):
            M[k, p], M[k, q] = pp * M[k, p] + pq * M[k, q], qp * M[k, p] + qq * M[k, q]
