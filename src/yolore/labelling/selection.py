"""Online selection of a stream's most informative images, with memory proportional to the number kept."""

import cv2
import numpy as np

from yolore.structures.samples import Array, Detections

_GRID_SIZE = 24
DESCRIPTOR_SIZE = _GRID_SIZE * _GRID_SIZE * 3
_DUPLICATE_MAX_DIFFERENCE = 5
"""Maximum difference, in grey levels, between corresponding descriptor cells of near-duplicate images."""
_UNCERTAINTY_GAIN = 4
"""An image's distance is weighted by `1 + _UNCERTAINTY_GAIN * uncertainty`."""
_EMBEDDING_SIZE = 128
"""Distances are computed between random projections of the descriptors, with an error of about 6%."""
_DUPLICATE_CANDIDATE_COUNT = 8
"""Number of nearest neighbours whose descriptors are compared cell by cell."""
_DROPPED = -1


def compute_descriptor(pixels: Array) -> Array:
    """Return the mean colour of `pixels` (H, W, 3) in each grid cell, as (DESCRIPTOR_SIZE,) uint8."""
    stride = max(min(pixels.shape[:2]) // (8 * _GRID_SIZE), 1)
    thumbnail = cv2.resize(pixels[::stride, ::stride], (_GRID_SIZE, _GRID_SIZE), interpolation=cv2.INTER_AREA)
    return thumbnail.ravel()


def compute_uncertainty(detections: Detections) -> float:
    """Return the maximum of `1 - |2 * score - 1|` over `detections`, or 0 if there are none."""
    return float(np.max(1 - np.abs(2 * detections.scores - 1), initial=0))


class ImageSelector:
    """Keeps the images with the highest utility among those offered so far.

    An image's utility is the distance to its nearest kept neighbour, weighted by the model's uncertainty.
    Among near-duplicates, only the image with the highest uncertainty is kept.
    """

    def __init__(self, max_count: int) -> None:
        """At most `max_count` images are kept."""
        self._max_count = max_count
        self._keys: list[int] = []
        self._descriptors: list[Array] = []
        signs = np.random.RandomState(0).choice([-1, 1], (_EMBEDDING_SIZE, DESCRIPTOR_SIZE))
        self._projection = signs.astype(np.float32)
        # The arrays have unused capacity past `len(self._keys)`.
        self._embeddings = np.empty((0, _EMBEDDING_SIZE))
        self._squared_norms = np.empty(0)
        self._weights = np.empty(0)
        self._neighbour_distances = np.empty(0)
        """Each image's distance to its nearest neighbour. A lower bound if that neighbour was dropped."""
        self._neighbour_indices = np.empty(0, int)
        """The index of each image's nearest neighbour, or `_DROPPED`."""

    def _compute_distances(self, embedding: Array) -> Array:
        """Return the distance from `embedding` to each kept image."""
        # Embeddings hold integers, so the result is exact and identical on every machine.
        image_count = len(self._keys)
        products = self._embeddings[:image_count] @ embedding
        return np.sqrt(self._squared_norms[:image_count] - 2 * products + embedding @ embedding)

    def _find_duplicate(self, descriptor: Array, distances: Array) -> int | None:
        """Return the index of the nearest kept image that is a near-duplicate of `descriptor`, if any."""
        indices = np.arange(len(distances))
        if len(distances) > _DUPLICATE_CANDIDATE_COUNT:
            indices = np.argpartition(distances, _DUPLICATE_CANDIDATE_COUNT)[:_DUPLICATE_CANDIDATE_COUNT]
        for index in sorted(indices.tolist(), key=lambda index: (distances[index], index)):
            if cv2.norm(self._descriptors[index], descriptor, cv2.NORM_INF) <= _DUPLICATE_MAX_DIFFERENCE:
                return index
        return None

    def _set_neighbour(self, index: int, distances: Array) -> None:
        distances[index] = np.inf
        self._neighbour_indices[index] = distances.argmin()
        self._neighbour_distances[index] = distances.min()

    def _find_min_utility_index(self, distances: Array, weight: float) -> int | None:
        """Return the index to replace, or None to drop the new image. Ties drop the most recent image."""
        while True:
            utilities = np.minimum(self._neighbour_distances, distances) * self._weights
            if distances.min() * weight <= utilities.min():
                return None
            index = max(np.flatnonzero(utilities == utilities.min()).tolist(), key=self._keys.__getitem__)
            if self._neighbour_indices[index] != _DROPPED:
                return index
            self._set_neighbour(index, self._compute_distances(self._embeddings[index]))

    def _append_slot(self) -> None:
        if len(self._keys) == len(self._weights):
            capacity = min(2 * len(self._keys) + 1, self._max_count)
            self._embeddings = np.resize(self._embeddings, (capacity, _EMBEDDING_SIZE))
            self._squared_norms = np.resize(self._squared_norms, capacity)
            self._weights = np.resize(self._weights, capacity)
            self._neighbour_distances = np.resize(self._neighbour_distances, capacity)
            self._neighbour_indices = np.resize(self._neighbour_indices, capacity)
        self._keys.append(-1)
        self._descriptors.append(np.empty(0))

    def offer_image(self, key: int, descriptor: Array, uncertainty: float) -> int | None:
        """Consider the image `key`, which has `descriptor` and `uncertainty`, for the selection.

        Returns the key of the image that is dropped, which may be `key`, or None if none is. An image that
        is dropped immediately does not affect later results.
        """
        weight = 1 + _UNCERTAINTY_GAIN * uncertainty
        embedding = (self._projection @ descriptor.astype(np.float32)).astype(float)
        distances = self._compute_distances(embedding)
        index = self._find_duplicate(descriptor, distances)
        if index is not None and weight <= self._weights[index]:
            return key
        if index is None and len(self._keys) == self._max_count:
            index = self._find_min_utility_index(distances, weight)
            if index is None:
                return key
        dropped_key = None if index is None else self._keys[index]
        if index is None:
            index = len(self._keys)
            self._append_slot()
            distances = np.append(distances, np.inf)
        self._keys[index] = key
        self._descriptors[index] = descriptor
        self._embeddings[index] = embedding
        self._squared_norms[index] = embedding @ embedding
        self._weights[index] = weight
        neighbour_indices = self._neighbour_indices[: len(distances)]
        neighbour_distances = self._neighbour_distances[: len(distances)]
        neighbour_indices[neighbour_indices == index] = _DROPPED
        neighbour_indices[distances <= neighbour_distances] = index
        np.minimum(neighbour_distances, distances, out=neighbour_distances)
        self._set_neighbour(index, distances)
        return dropped_key
