"""A VapourSynth script as an input."""

import contextlib
import hashlib
import runpy
import sys
import traceback
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import vapoursynth as vs

from vs_svsr.errors import SvsrError
from vs_svsr.plugin.validation import check_eyes


@dataclass(frozen=True)
class Script:
    """The result of evaluating a script."""

    clips: tuple[vs.VideoNode, ...]
    """Both eyes packed in one clip, or the left and the right eye."""
    digest: bytes
    """SHA-256 of the script, of the modules beside it that it imports, and of its clips' sizes and lengths."""


def evaluate_script(path: Path) -> Script:
    """Run the script in its own directory, as vspipe does. An unchanged script runs once in a process."""
    return _execute_script(path, path.read_bytes())


@lru_cache(1)
def _execute_script(path: Path, source: bytes) -> Script:
    caller_outputs, caller_modules = dict(vs.get_outputs()), set(sys.modules)
    vs.clear_outputs()
    sys.path.insert(0, str(path.parent))
    try:
        with contextlib.chdir(path.parent):
            runpy.run_path(str(path), run_name="__vapoursynth__")
        outputs = [vs.get_outputs().get(index) for index in (0, 1)]
    except (Exception, SystemExit) as error:
        raise SvsrError(_describe_error(path, error)) from error
    finally:
        sys.path.remove(str(path.parent))
        vs.clear_outputs()
        for index, output in caller_outputs.items():
            (output.clip if isinstance(output, vs.VideoOutputTuple) else output).set_output(index)

    if not isinstance(outputs[0], vs.VideoOutputTuple):
        raise SvsrError(f"{path} sets no video output 0; call set_output(0) on the left eye or on a packed clip.")
    clips = tuple(output.clip for output in outputs if isinstance(output, vs.VideoOutputTuple))
    check_eyes(clips[0], clips[-1])
    digest = hashlib.sha256(source + repr([(clip.width, clip.height, len(clip)) for clip in clips]).encode())
    for name in sorted(sys.modules.keys() - caller_modules):
        file = getattr(sys.modules[name], "__file__", None)
        if file and Path(file).parent == path.parent:
            digest.update(Path(file).read_bytes())
            del sys.modules[name]  # so that the next evaluation imports and hashes it again
    return Script(clips, digest.digest())


def _describe_error(path: Path, error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    if isinstance(error, SyntaxError) and not frames:
        line_number, line, message = error.lineno, error.text, error.msg
    elif frames:
        line_number, line, message = frames[-1].lineno, frames[-1].line, str(error).strip().rpartition("\n")[2]
    else:
        return f"{path} cannot be run ({error}); check the script."
    return f"{path}, line {line_number}, `{(line or '').strip()}`: {type(error).__name__}: {message}"
