# vspipe -c y4m -a input=/path/to/spatial.mov [-a scale=2] [-a model=fast] mv_hevc.vpy -
# vspipe changes to the script's directory, so give absolute paths. upscale.sh shows the ffmpeg command.
import struct

import av
from vapoursynth import core

args = {"scale": 2, "model": "default"} | globals()

# View 0 may be either eye. The third integer of its stereo side data identifies it: 1 for left, 2 for right.
with av.open(args["input"]) as file:
    if not file.streams.video[0].disposition & av.stream.Disposition.multilayer:
        raise ValueError(f"{args['input']} is not MV-HEVC; use side_by_side.vpy or two_files.vpy.")
    stereo_data = next(file.decode(video=0)).side_data.get("STEREO3D")
    is_right_first = stereo_data is not None and struct.unpack_from("=3i", stereo_data)[2] == 2

view_ids = (1, 0) if is_right_first else (0, 1)
left, right = (core.bs.VideoSource(args["input"], viewid=view_id) for view_id in view_ids)
left, right = core.svsr.TransSVSR(left, right, scale=int(args["scale"]), model=args["model"])
clip = core.svsr.Join(left, right)

# With -c mkv, vspipe keeps per-frame durations only for a variable frame rate, which splicing two rates produces.
if "keep_timing" in args and len(clip) > 1:
    clip = clip[:-1] + clip[-1].std.AssumeFPS(fpsnum=1000, fpsden=41)
clip.set_output()
