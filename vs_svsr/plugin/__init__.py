"""The VapourSynth filters: signatures, validation, color props, scene detection, packing and the filter graph."""
