"""The speed baseline: a default MNIST run's maths in one file, with no cache, ledger, checks or report.

python benchmarks/plain_pate.py TRAIN-IMAGES TRAIN-LABELS TEST-IMAGES TEST-LABELS

It shares no code with the product on purpose. Its noise is not fit for real use.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.cluster import KMeans

TEACHERS, POOL, ANSWERS, QUERIES = 250, 9000, 80, 120
THRESHOLD, SIGMA1, SIGMA2 = 125, 125, 50
ONE_HOT = np.eye(10, dtype=np.float32)
PIXELS = np.arange(28, dtype=np.float32)
OFFSETS = (PIXELS - (4 * np.arange(7, dtype=np.float32)[:, None] + 1.5)) / 2
POOLING = np.exp(-0.5 * OFFSETS**2) * (np.abs(OFFSETS) < 6)


def read(path: str) -> np.ndarray:
    content = (gzip.decompress if path.endswith(".gz") else bytes)(Path(path).read_bytes())
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * content[3])
    return values.reshape(-1, 28, 28) if content[3] == 3 else values


def unit(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def resample(x: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    down, across = (down + 1).clip(0, 29), (across + 1).clip(0, 29)
    at = down.astype(int) * 31 + across.astype(int) + 961 * np.arange(len(x))[:, None, None]
    flat, right = np.pad(x, ((0, 0), (1, 2), (1, 2))).ravel(), across - np.floor(across)
    upper, lower = (flat[at + line] * (1 - right) + flat[at + line + 1] * right for line in (0, 31))
    return upper + (down - np.floor(down)) * (lower - upper)


def nudge(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    turn, tall, wide, lower, right = np.float32(rng.uniform(-1, 1, (5, len(images), 1, 1)))
    down, across = (PIXELS[:, None] - 13.5) * np.exp(0.18 * tall), (PIXELS - 13.5) * np.exp(0.18 * wide)
    cos, sin = np.cos(turn / 4), np.sin(turn / 4)
    return resample(
        images, cos * down + sin * across + 13.5 + lower, cos * across - sin * down + 13.5 + right
    )


def strokes(images: np.ndarray) -> np.ndarray:
    count, x = len(images), images / np.float32(255)
    ink, moment = x.sum(2), x @ PIXELS
    row, column = (ink @ PIXELS / ink.sum(1))[:, None], (moment.sum(1) / ink.sum(1))[:, None]
    slant = (((PIXELS - row) * moment).sum(1) / ((PIXELS - row) ** 2 * ink).sum(1))[:, None]
    down = (row + PIXELS - 13.5)[:, :, None]
    across = (column + slant * (PIXELS - 13.5))[:, :, None] + PIXELS - 13.5
    x = np.pad(resample(x, down, across), ((0, 0), (1, 1), (1, 1)))

    rise, blur = x[:, 2:] - x[:, :-2], x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    dy, dx = rise[..., :-2] + 2 * rise[..., 1:-1] + rise[..., 2:], blur[..., 2:] - blur[..., :-2]
    size, angle = np.sqrt(dy**2 + dx**2).ravel(), (np.arctan2(dy, dx).ravel() / np.pi + 1) * 6
    bins, first, share = angle.astype(int), 12 * np.arange(len(size)), size * (angle - np.floor(angle))
    histograms, wrapped = np.zeros(12 * len(size), np.float32), np.arange(14) % 12
    histograms[first + wrapped[bins]], histograms[first + wrapped[bins + 1]] = size - share, share
    pooled = POOLING @ (POOLING @ histograms.reshape(count, 28, -1)).reshape(count, 7, 28, 12)
    cells = np.sqrt(pooled) ** 0.7
    energy = (cells**2).sum(3, keepdims=True)
    return unit((cells / (energy + 0.3 * energy.mean((1, 2), keepdims=True)) ** 0.25).reshape(count, -1))


def diffuse(graph: scipy.sparse.csr_array, values: np.ndarray) -> np.ndarray:
    mixed, onward = values, graph * np.float32(1 - 3 * ANSWERS / POOL)
    for _ in range(150):
        mixed = onward @ mixed + values
    return mixed


def spread(graph: scipy.sparse.csr_array, seeds: np.ndarray) -> np.ndarray:
    scores = diffuse(graph, seeds)
    return scores / np.maximum(scores.sum(0), 1) ** 0.75


def main(paths: list[str]) -> None:
    rng = np.random.default_rng()
    train, labels, test, truth = map(read, paths)
    private, public = (
        np.concatenate([strokes(images[start : start + 128]) for start in range(0, len(images), 128)])
        for images in (train, test)
    )
    mean = public[:POOL].mean(0)
    variances, directions = np.linalg.eigh(np.cov(public[:POOL].T))
    whitening = np.float32(directions / np.sqrt(variances + 0.01 * variances.sum()))[:, ::-1][:, :256]
    whitened = (public[:POOL] - mean) @ whitening
    moved = np.concatenate([strokes(nudge(test[start : start + 100], rng)) for start in range(0, 3000, 100)])
    variances, directions = np.linalg.eigh(np.cov(((moved - mean) @ whitening - whitened[:3000]).T))
    damping = directions / np.sqrt(variances + 4 * variances.mean())
    whitening = np.float32(whitening @ damping @ np.linalg.eigh(np.cov((whitened @ damping).T))[1][:, ::-1])
    private, public = (unit((x - mean) @ whitening) for x in (private, public))
    pool = public[:POOL]

    owners, votes = rng.integers(TEACHERS, size=len(private)), np.zeros((len(public), 10))
    for teacher in range(TEACHERS):
        x, y = private[owners == teacher], ONE_HOT[labels[owners == teacher]]
        weights = x.T @ np.linalg.solve(x @ x.T + 0.1 * np.eye(len(x), dtype=np.float32), y)
        votes += ONE_HOT[(public @ weights).argmax(1)]

    nearest = []
    for start in range(0, POOL, 500):
        similarity = pool[start : start + 500] @ pool.T
        best = np.argpartition(similarity, -11)[:, -11:]
        nearest.append(
            np.take_along_axis(best, np.argsort(-np.take_along_axis(similarity, best, 1))[:, 1:], 1)
        )
    ranks = np.tile(1 / np.arange(1, 11, dtype=np.float32), POOL)
    links = scipy.sparse.csr_array((ranks, np.concatenate(nearest).ravel(), 10 * np.arange(POOL + 1)))
    links = links + links.T
    scale = scipy.sparse.diags_array(links.sum(1) ** -0.5)
    graph = (scale @ links @ scale).tocsr()

    clusters = KMeans(ANSWERS, n_init=1).fit_predict(unit(diffuse(graph, pool[:, :60].copy())))
    seeds, waiting = np.zeros((POOL, 10), np.float32), []
    for rows in (np.flatnonzero(clusters == cluster) for cluster in range(ANSWERS)):
        waiting.append(iter(rows[np.argsort(np.linalg.norm(pool[rows] - pool[rows].mean(0), axis=1))]))
    for _ in range(QUERIES):
        if waiting:
            row = next(cluster := waiting.pop(0))
            if votes[row].max() + rng.normal(0, SIGMA1) >= THRESHOLD:
                seeds[row, np.argmax(votes[row] + rng.normal(0, SIGMA2, 10))] = 1
            else:
                waiting.append(cluster)

    asked, support = np.flatnonzero(seeds.any(1)), np.zeros(POOL, np.float32)
    for held in (asked[fold::5] for fold in range(5)):
        others = seeds.copy()
        others[held] = 0
        opinions = spread(graph, others)[held] + 1e-6
        support[held] = (opinions * seeds[held]).sum(1) / opinions.sum(1)
    targets = ONE_HOT[spread(graph, seeds * ((support + 0.025) / (support + 0.25))[:, None]).argmax(1)]
    marks = rng.permutation(POOL)[:3000]
    kernel = np.float64(np.exp(2 * (public @ pool[marks].T - 1)))
    normal = kernel[:POOL].T @ kernel[:POOL] + 0.1 * kernel[marks] + 1e-4 * np.eye(len(marks))
    scores = kernel[POOL:] @ np.linalg.solve(normal, kernel[:POOL].T @ targets)
    print(f"{np.mean(scores.argmax(1) == truth[POOL:]):.1%}")


if __name__ == "__main__":
    main(sys.argv[1:])
