# vspipe -c y4m -a input=/path/to/left.mkv -a right=/path/to/right.mkv [-a scale=2] [-a model=fast] two_files.vpy -
# vspipe changes to the script's directory, so give absolute paths. upscale.sh shows the ffmpeg command.
from vapoursynth import core

args = {"scale": 2, "model": "default"} | globals()

left, right = core.bs.VideoSource(args["input"]), core.bs.VideoSource(args["right"])
left, right = core.svsr.TransSVSR(left, right, scale=int(args["scale"]), model=args["model"])
clip = core.svsr.Join(left, right)

# With -c mkv, vspipe keeps per-frame durations only for a variable frame rate, which splicing two rates produces.
if "keep_timing" in args and len(clip) > 1:
    clip = clip[:-1] + clip[-1].std.AssumeFPS(fpsnum=1000, fpsden=41)
clip.set_output()
