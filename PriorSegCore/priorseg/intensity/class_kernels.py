"""The small matrices of a Gaussian mixture's classes. On a histogram, numpy's calls would cost more than the E step."""

import numpy as np

from priorseg.compilation import helper, kernel


@helper
def _factor(matrix: np.ndarray, scales: np.ndarray, less: float, root: np.ndarray) -> bool:
    """The lower triangle of the Cholesky factor of `matrix - less * diag(scales**2)`, if there is one."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            rest = matrix[row, column] - (less * scales[row] * scales[row] if row == column else 0.0)
            for inner in range(column):
                rest -= root[row, inner] * root[column, inner]
            if row == column and not rest > 0:
                return False
            root[row, column] = np.sqrt(rest) if row == column else rest / root[column, column]
    return True


@kernel("b1(f8[:, :, ::1], f8[::1], f8[:, :, ::1], f4[:, :, ::1], f4[::1])")
def whiten(
    covariances: np.ndarray, weights: np.ndarray, roots: np.ndarray, whiteners: np.ndarray, peaks: np.ndarray
) -> bool:
    """Each class's lower triangles of its Cholesky factor and the inverse, and the logarithm of its weighted peak.

    Returns whether every covariance is positive definite.
    """
    channels = covariances.shape[1]
    solved = np.empty(channels)
    for k in range(len(covariances)):
        if not _factor(covariances[k], covariances[k, 0], 0.0, roots[k]):
            return False
        peak = np.log(max(weights[k], 1e-300))
        for column in range(channels):
            peak -= np.log(np.sqrt(2 * np.pi) * roots[k, column, column])
            for row in range(column, channels):
                rest = 1.0 if row == column else 0.0
                for inner in range(column, row):
                    rest -= roots[k, row, inner] * solved[inner]
                whiteners[k, row, column] = solved[row] = rest / roots[k, row, row]
        peaks[k] = peak
    return True


@kernel("void(f8[:, :, ::1], f8, f8[:, :, ::1], f8[:, ::1], f8[:, :, ::1])")
def maximise(moments: np.ndarray, least: float, roots: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
    """The M step, in place, from the lower triangles of whitened moments. A class that weighs under `least` stays."""
    channels = means.shape[1]
    half = np.empty(channels)
    for k in range(len(means)):
        sums, root, size = moments[k], roots[k], moments[k, 0, 0]
        for row in range(channels if size >= least else 0):
            for b in range(row + 1):
                means[k, row] += root[row, b] * sums[b + 1, 0] / size
                half[b] = 0
                for a in range(row + 1):
                    scatter = sums[max(a, b) + 1, min(a, b) + 1] - sums[a + 1, 0] * sums[b + 1, 0] / size
                    half[b] += root[row, a] * scatter / size
            for column in range(row + 1):
                total = 0.0
                for b in range(column + 1):
                    total += half[b] * root[column, b]
                covariances[k, row, column] = covariances[k, column, row] = total


@kernel("b1(f8[:, :, ::1], f8[::1], f8, f8)")
def are_wide(covariances: np.ndarray, scales: np.ndarray, least: float, least_share: float) -> bool:
    """Whether, in units of `scales`, each variance in any direction is above `least` and that share of their sum."""
    root = np.empty((len(scales), len(scales)))
    for k in range(len(covariances)):
        total = 0.0
        for row in range(len(scales)):
            total += covariances[k, row, row] / (scales[row] * scales[row])
        if not _factor(covariances[k], scales, max(least, least_share * total), root):
            return False
    return True
