"""The entry point through which the native plugin, filters/svsr.c, calls the Python filters."""

from typing import Any

import vapoursynth as vs

from vs_svsr.plugin.filters import SwiniPASSR, TransSVSR
from vs_svsr.plugin.packing import Join, Split

FILTERS: dict[str, Any] = {function.__name__: function for function in (TransSVSR, SwiniPASSR, Split, Join)}
"""Each function of `core.svsr`, by name."""


def dispatch(name: str) -> str:
    """Run the filter `name` on the arguments of this thread's pending native call, and store its result in that call.

    Returns an error message, or "" on success. A raised exception would reach the user with a traceback.
    """
    error_message = ""

    def call_filter(**arguments: Any) -> dict[str, Any]:
        nonlocal error_message
        try:
            return {"clip": FILTERS[name](**arguments)}
        except vs.Error as error:
            error_message = str(error)
            return {}

    # Bridge invokes the callback on the pending call's input and output maps, and the bindings convert both.
    vs.core.svsr.Bridge(call_filter)
    return error_message.encode(errors="replace").decode()  # a path may hold surrogates, which are not valid UTF-8
