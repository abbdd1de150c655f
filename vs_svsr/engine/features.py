"""Feature extraction within a memory plan."""

from torch import Tensor

from vs_svsr.engine.memory_plan import MemoryPlan
from vs_svsr.geometry import round_down
from vs_svsr.networks.base import FrameFeatures, Network
from vs_svsr.networks.lazy_feature_map import LazyFeatureMap, concatenate_rows


def extract_tiled_features(network: Network, rgb: Tensor, plan: MemoryPlan) -> FrameFeatures:
    """Encode `rgb`, (2, 3, h, w), in bands of rows: immediately if `plan.cache_features`, and otherwise on demand.

    Both modes use the same bands, so their results are bit-exact.
    """
    height = rgb.shape[2]
    band_height = 2 * plan.tile  # an encoder needs little memory, and taller bands recompute less of its halo
    features = LazyFeatureMap(height, lambda top, bottom: network.encode_frame(rgb[:, :, top:bottom]))
    features = features.add_halo(network.encoder_halo)
    if plan.cache_features:
        return FrameFeatures.from_tensor(features.materialize(band_height), network.build_pyramid(rgb))

    bands: dict[int, Tensor] = {}  # by first row

    def get_features(top: int, bottom: int) -> tuple[Tensor, int]:
        for start in list(bands):
            if not top - plan.tile - band_height < start < bottom + band_height:
                del bands[start]
        strips = []
        for start in range(round_down(top, band_height), bottom, band_height):
            if start not in bands:
                bands[start] = features.compute_rows(start, min(start + band_height, height))
            strips.append(bands[start][:, :, max(top - start, 0) : bottom - start])
        return concatenate_rows(strips), top

    return FrameFeatures(height, get_features, network.build_pyramid(rgb), is_cached=False)
