"""The ways in which one clip can hold both eyes."""

from enum import Enum, StrEnum, auto
from fractions import Fraction

from vs_svsr.geometry import Size

MIN_SQUEEZED_ASPECT = Fraction(3, 2)
"""No DVD or HDV pixel is this far from square, so such a pixel aspect ratio describes a squeezed eye."""


class Axis(Enum):
    """The direction along which two eyes are packed."""

    HORIZONTAL = auto()
    VERTICAL = auto()
    TIME = auto()
    COLOR = auto()


class Layout(StrEnum):
    """A packing of two eyes. The values are the names that filters and commands accept."""

    SBS = "sbs"
    HALF_SBS = "half-sbs"
    TB = "tb"
    HALF_TB = "half-tb"
    FRAMES = "frames"
    ROWS = "rows"
    ANAGLYPH = "anaglyph"

    @property
    def axis(self) -> Axis:
        """The direction along which the eyes are packed."""
        match self:
            case Layout.SBS | Layout.HALF_SBS:
                return Axis.HORIZONTAL
            case Layout.TB | Layout.HALF_TB | Layout.ROWS:
                return Axis.VERTICAL
            case Layout.FRAMES:
                return Axis.TIME
            case Layout.ANAGLYPH:
                return Axis.COLOR

    @property
    def is_squeezed(self) -> bool:
        """Whether each eye is stored at half its resolution along `axis`."""
        return self in (Layout.HALF_SBS, Layout.HALF_TB, Layout.ROWS)

    @property
    def arrangement(self) -> Layout:
        """This layout without "half-", which no container or bitstream tag distinguishes."""
        return Layout(self.removeprefix("half-"))

    @property
    def eye_grid(self) -> Size:
        """The number of eyes in one frame, horizontally and vertically."""
        return Size(2 if self.axis is Axis.HORIZONTAL else 1, 2 if self.axis is Axis.VERTICAL else 1)

    @property
    def frames_per_pair(self) -> int:
        """The number of frames that hold one stereo pair."""
        return 2 if self.axis is Axis.TIME else 1

    @property
    def stretch(self) -> Fraction:
        """The pixel aspect ratio of one eye, if the packed frame's pixels are square."""
        return Fraction(*self.eye_grid) if self.is_squeezed else Fraction(1)

    def get_eye_size(self, frame_size: Size) -> Size:
        """Return the stored size of one eye in a packed frame of `frame_size`."""
        return Size(frame_size.width // self.eye_grid.width, frame_size.height // self.eye_grid.height)

    def get_frame_size(self, eye_size: Size) -> Size:
        """Return the size of the frame that packs two eyes of `eye_size`."""
        return Size(eye_size.width * self.eye_grid.width, eye_size.height * self.eye_grid.height)

    def get_eye_aspect(self, tagged_aspect: Fraction) -> Fraction:
        """Return one eye's pixel aspect ratio. Some files tag the packed frame's ratio, and some the eye's."""
        describes_eye = (tagged_aspect if self.stretch > 1 else 1 / tagged_aspect) >= MIN_SQUEEZED_ASPECT
        return tagged_aspect if describes_eye else tagged_aspect * self.stretch


SEPARABLE_LAYOUTS = tuple(layout for layout in Layout if layout is not Layout.ANAGLYPH)
"""The layouts from which both eyes can be recovered."""
