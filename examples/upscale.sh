#!/bin/sh
# sh upscale.sh SCRIPT.vpy OUTPUT_DIRECTORY INPUT...
#
# Pipes each input through the script into ffmpeg, as side-by-side Matroska with the input's audio and subtitles.
# SCALE, MODEL, LAYOUT and RIGHT in the environment are passed to the script.
set -u
[ $# -ge 3 ] || { echo "usage: sh upscale.sh SCRIPT.vpy OUTPUT_DIRECTORY INPUT..." >&2; exit 2; }
script=$1
output_directory=$2
shift 2
mkdir -p -- "$output_directory" && temp_directory=$(mktemp -d "$output_directory/.upscale-XXXXXX") || exit 1
trap 'rm -rf -- "$temp_directory"' EXIT
trap 'exit 130' INT TERM

# vspipe changes to the script's directory, so file paths must be absolute.
resolve_path() { if [ -f "$1" ] && [ "${1#/}" = "$1" ]; then printf '%s\n' "$PWD/$1"; else printf '%s\n' "$1"; fi; }
run_vspipe() {
    vspipe -a "input=$(resolve_path "$input")" -a "right=$(resolve_path "${RIGHT:-}")" \
        -a "model=$(resolve_path "${MODEL:-default}")" -a "scale=${SCALE:-2}" -a "layout=${LAYOUT:-sbs}" "$@"
}
probe_video() { ffprobe -v error -select_streams v:0 -of default=nw=1:nk=1 "$@"; }
# Print the integer prop $1 of the first frame, or the default $2.
get_prop() { sed -n "s/.*\"$1\": *\([0-9]*\).*/\1/p" "$temp_directory/props.json" | grep . || echo "$2"; }

upscale_file() {
    # The pipe has no color or aspect tags, so they are read from the first frame's props and passed to ffmpeg.
    run_vspipe --end 0 --json "$temp_directory/props.json" "$script" -- || return
    frame_count=$(run_vspipe --info "$script" | sed -n 's/^Frames: //p')
    start_time=$(probe_video -show_entries stream=start_time "file:$input" | grep -m1 '[0-9]' || echo 0)
    tags="setparams=colorspace=$(get_prop _Matrix 2):color_primaries=$(get_prop _Primaries 2)"
    tags="$tags:color_trc=$(get_prop _Transfer 2):range=$(($(get_prop _Range 0) + 1))"
    tags="$tags,setsar=$(get_prop _SARNum 1)/$(get_prop _SARDen 1)"

    run_vspipe -a keep_timing=1 --progress --container mkv "$script" - |
        ffmpeg -v error -y -copyts -itsoffset "$start_time" -i - -i "file:$input" \
            -map 0:v -map '1:a?' -map '1:s?' -map '1:t?' -map_chapters 1 -c copy \
            -c:v libx264 -crf 16 -vf "$tags" -chroma_sample_location $(($(get_prop _ChromaLocation -1) + 1)) \
            -fps_mode passthrough -enc_time_base:v 1/1000 -metadata:s:v stereo_mode=left_right \
            "file:$temp_directory/out.mkv" || return

    # vspipe can stop early and still exit with status 0.
    written_count=$(probe_video -count_packets -show_entries stream=nb_read_packets "file:$temp_directory/out.mkv")
    [ "$written_count" = "$frame_count" ] && mv -- "$temp_directory/out.mkv" "$output"
}

status=0
for input; do
    name=$(basename -- "$input")
    output=$output_directory/${name%.*}.mkv
    if [ -e "$output" ]; then
        echo "$output exists; skipped." >&2
    elif ! upscale_file; then
        echo "$input failed." >&2
        status=1
    fi
done
exit $status
