#Requires -Version 7.4
# pwsh upscale.ps1 SCRIPT.vpy OUTPUT_DIRECTORY INPUT... [-Scale 2] [-Model fast] [-Layout half-sbs] [-Right FILE]
#
# Pipes each input through the script into ffmpeg, as side-by-side Matroska with the input's audio and subtitles.
# PowerShell before 7.4 decodes piped bytes as text.
[CmdletBinding(PositionalBinding = $false)]
param(
    [Parameter(Mandatory, Position = 0)] [string] $Script,
    [Parameter(Mandatory, Position = 1)] [Alias('Folder')] [string] $OutputDirectory,
    [Parameter(Mandatory, ValueFromRemainingArguments)] [string[]] $Files,
    [int] $Scale = 2,
    [string] $Model = 'default',
    [string] $Layout = 'sbs',
    [string] $Right = ''
)
$ErrorActionPreference = 'Stop'
$PSNativeCommandUseErrorActionPreference = $true
$OutputDirectory = [IO.Directory]::CreateDirectory([IO.Path]::GetFullPath($OutputDirectory, $PWD.Path)).FullName
$tempDirectory = [IO.Directory]::CreateDirectory((Join-Path $OutputDirectory ".upscale-$PID")).FullName
$propsPath = Join-Path $tempDirectory 'props.json'
$partialPath = Join-Path $tempDirectory 'out.mkv'
$probeArguments = '-v', 'error', '-select_streams', 'v:0', '-of', 'default=nw=1:nk=1'

# vspipe changes to the script's directory, so file paths must be absolute.
function Get-AbsolutePath([string] $Name) {
    ($Name -and (Test-Path -LiteralPath $Name)) ? (Convert-Path -LiteralPath $Name) : $Name
}

function Convert-File([string] $File, [string] $Output) {
    $vspipeArguments = '-a', "input=$(Get-AbsolutePath $File)", '-a', "right=$(Get-AbsolutePath $Right)",
        '-a', "model=$(Get-AbsolutePath $Model)", '-a', "scale=$Scale", '-a', "layout=$Layout"

    # The pipe has no color or aspect tags, so they are read from the first frame's props and passed to ffmpeg.
    vspipe @vspipeArguments --end 0 --json $propsPath $Script '--'
    $props = @(Get-Content -Raw -LiteralPath $propsPath | ConvertFrom-Json)[0]
    $frameCount = (vspipe @vspipeArguments --info $Script) -match '^Frames: ' -replace '\D'
    $startTime = @((ffprobe @probeArguments -show_entries stream=start_time "file:$File") -replace 'N/A', '0')[0]
    $tags = "setparams=colorspace=$($props._Matrix ?? 2):color_primaries=$($props._Primaries ?? 2)" +
        ":color_trc=$($props._Transfer ?? 2):range=$(($props._Range ?? 0) + 1)" +
        ",setsar=$($props._SARNum ?? 1)/$($props._SARDen ?? 1)"
    $encodeArguments = '-map', '0:v', '-map', '1:a?', '-map', '1:s?', '-map', '1:t?', '-map_chapters', 1, '-c', 'copy',
        '-c:v', 'libx264', '-crf', 16, '-vf', $tags, '-chroma_sample_location', (($props._ChromaLocation ?? -1) + 1),
        '-fps_mode', 'passthrough', '-enc_time_base:v', '1/1000', '-metadata:s:v', 'stereo_mode=left_right'

    vspipe @vspipeArguments -a keep_timing=1 --progress --container mkv $Script - |
        ffmpeg -v error -y -copyts -itsoffset $startTime -i - -i "file:$File" @encodeArguments "file:$partialPath"

    # vspipe can stop early and still exit with status 0.
    $writtenCount = ffprobe @probeArguments -count_packets -show_entries stream=nb_read_packets "file:$partialPath"
    if ("$writtenCount" -ne "$frameCount") { throw "only $writtenCount of $frameCount frames were written" }
    [IO.File]::Move($partialPath, $Output)
}

$status = 0
try {
    foreach ($file in $Files) {
        $output = Join-Path $OutputDirectory ([IO.Path]::GetFileNameWithoutExtension($file) + '.mkv')
        if (Test-Path -LiteralPath $output) { Write-Warning "$output exists; skipped."; continue }
        try { Convert-File $file $output } catch { Write-Warning "$file failed: $_"; $status = 1 }
    }
} finally {
    Remove-Item -Recurse -Force -LiteralPath $tempDirectory
}
exit $status
