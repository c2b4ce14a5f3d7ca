"""Indian Pines by the papers' protocol, and a large scene beside rasterio windows through oneDAL.

python benchmarks/maps.py DATA SCRATCH_FOLDER
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import rasterio
from sklearn.preprocessing import StandardScaler

import margent

SIDE, BANDS, C, GAMMA = 10_000, 10, 10.0, 0.25
GRID = {"crs": "EPSG:32616", "transform": rasterio.Affine(20, 0, 500_000, 0, -20, 4_500_000), "driver": "GTiff"}
PEAK = "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr)); "


def write(path, patch, side):
    """The patch, repeated to fill a square."""
    with rasterio.open(
        path, "w", count=len(patch), dtype=patch.dtype, width=side, height=side, tiled=True, **GRID
    ) as out:
        for _, window in out.block_windows():
            rows, cols = (np.arange(*span) % patch.shape[1] for span in window.toranges())
            out.write(patch[:, rows][:, :, cols], window=window)


def peer(scene, X, y, output):
    from sklearnex.svm import SVC

    scaler = StandardScaler().fit(X)
    model = SVC(C=C, gamma=GAMMA).fit(scaler.transform(X), y)
    with rasterio.open(scene) as source:
        profile = source.profile | {"count": 1, "dtype": "uint8", "compress": "deflate", "zlevel": 1}
        with rasterio.open(output, "w", **profile) as out:
            for top in range(0, SIDE, 256):
                for left in range(0, SIDE, 1024):
                    window = rasterio.windows.Window(left, top, min(1024, SIDE - left), min(256, SIDE - top))
                    values = source.read(window=window, out_dtype="float32")
                    labels = model.predict(scaler.transform(np.ascontiguousarray(values.reshape(BANDS, -1).T)))
                    out.write(labels.reshape(values.shape[1:]).astype("uint8"), 1, window=window)


if __name__ == "__main__":
    pines, folder = np.load(Path(sys.argv[1]) / "indian_pines.npz"), Path(sys.argv[2])
    cube, labels = pines["cube"].transpose(2, 0, 1), pines["labels"].astype("uint8")
    small, truth, large, few, ours, theirs = (folder / f"{name}.tif" for name in "abcdef")
    write(small, cube, 145)
    write(truth, labels[None], 145)
    for spatial in (1, 5):
        results = [margent.map_scene(small, truth, ours, spatial=spatial, split="random:0.1", seed=k) for k in range(3)]
        blocks = margent.map_scene(small, truth, ours, spatial=spatial).scores.figures["accuracy"]
        random = np.mean([result.scores.figures["accuracy"] for result in results])
        print(f"spatial {spatial}: random:0.1 {random:.1%}, blocks {blocks:.1%}", flush=True)

    # Five of the classes, and a fifth of their pixels
    labels *= np.isin(labels, (2, 6, 8, 11, 14)) & (np.random.default_rng(0).random(labels.shape) < 0.2)
    cube = cube[:: len(cube) // BANDS]
    write(large, cube, SIDE)
    write(few, labels[None], 145)
    words = "map", large, "--labels", few, "-o", ours, "-C", str(C), "--gamma", str(GAMMA), "--json"
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", PEAK + "from margent.cli.app import app; app()", *words], capture_output=True, text=True
    )
    seconds, peak = time.perf_counter() - start, int(re.search(r"VmHWM:\s+(\d+)", done.stderr)[1]) / 1024
    print(
        f"margent {seconds:.1f} s, {peak:.0f} MB, {json.loads(done.stdout)['support_vectors']} support vectors",
        flush=True,
    )
    start = time.perf_counter()
    peer(large, cube[:, labels > 0].T.astype("float32"), labels[labels > 0], theirs)
    print(f"oneDAL {time.perf_counter() - start:.1f} s")
    with rasterio.open(ours) as first, rasterio.open(theirs) as second:
        print(f"the maps agree on {(first.read() == second.read()).mean():.2%} of the pixels")
