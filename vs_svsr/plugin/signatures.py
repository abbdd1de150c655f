"""The signatures of `core.svsr`. setup.py runs this file to build the native plugin, so it must import nothing."""

_UPSCALER_ARGUMENTS = (
    "left:vnode;right:vnode;scale:int:opt;model:data[]:opt;device:data:opt;format:int:opt;"
    "precision:data:opt;tile:int:opt;sc_threshold:float:opt;ensemble:int:opt;restore:float:opt;"
)
# The result is one array of two clips. Declared as such, generated stubs would make it a union that cannot be unpacked.
_TWO_CLIPS = "any"

SIGNATURES = {
    "TransSVSR": (_UPSCALER_ARGUMENTS, _TWO_CLIPS),
    "SwiniPASSR": (_UPSCALER_ARGUMENTS, _TWO_CLIPS),
    "Split": ("clip:vnode;layout:data:opt;swap:int:opt;", _TWO_CLIPS),
    "Join": ("left:vnode;right:vnode;layout:data:opt;swap:int:opt;", "clip:vnode;"),
}
"""Each function's arguments and return type, in the syntax of VapourSynth's `registerFunction`."""
